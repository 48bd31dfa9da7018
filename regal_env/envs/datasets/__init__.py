"""Writing an agent's episodes as a Minari data set. Only `storage` imports Minari."""

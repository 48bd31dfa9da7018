"""Black-box optimizers, which use only the scores of the solutions that they propose."""

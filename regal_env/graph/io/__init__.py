"""The file formats of graphs and plans."""

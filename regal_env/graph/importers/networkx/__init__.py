"""The conversion of graphs to and from networkx and its node-link JSON."""

"""Agents that use trained neural networks. Each imports torch only when it runs or trains."""

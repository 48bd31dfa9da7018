"""The bounds behind `GraphProblem.tight_lower_bound`. docs/bounds.md summarises their proofs."""

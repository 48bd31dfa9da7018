"""The abstractions that every kind of problem shares: problems, evaluators, agents and families."""

"""What both families share: problems, the evaluator, agents and their registry."""

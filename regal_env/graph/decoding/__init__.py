"""The random-key encoding of plans, and the genetic algorithm that searches over it."""

"""Random-key encoding of plans, and the genetic search over such keys."""

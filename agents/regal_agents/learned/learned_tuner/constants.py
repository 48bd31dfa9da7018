"""The agent's registered name, and how its policies identify their training data."""

NAME = "learned-tuner"
DIGESTS_KEY, DIGEST_LENGTH = "recording_digests", 16
"""The training record's key for the digests of the recordings, and the characters kept of each."""

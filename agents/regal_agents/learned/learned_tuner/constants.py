"""The agent's name, and the key under which a policy lists its training recordings' hashes."""

NAME = "learned-tuner"
DIGESTS_KEY, DIGEST_LENGTH = "recording_digests", 16
"""The training record's key for the digests of the recordings, and the characters kept of each."""

"""The agent's registered name, and the environment that it uses."""

NAME, ENV_ID = "regal", "regal/GraphProposal-v0"

"""The registered names of the two agents, and the environment that they use."""

NAME, REINFORCE_NAME, ENV_ID = "regal", "regal-reinforce", "regal/GraphProposal-v0"

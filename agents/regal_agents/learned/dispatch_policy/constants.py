"""The agent's registered name, and the environment that it uses."""

NAME, ENV_ID = "dispatch-policy", "regal/GraphDispatch-v0"

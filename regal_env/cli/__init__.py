"""The `regal-env` command, one module a subcommand."""

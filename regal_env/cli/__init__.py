"""The `regal-env` command, with one module for each subcommand."""

"""Reading study files, and expanding them into the combinations of settings to run."""

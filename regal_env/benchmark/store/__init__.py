"""The SQLite store of a study's runs."""

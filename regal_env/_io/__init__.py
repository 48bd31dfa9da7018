"""Low-level file access: atomic writes, JSON documents, SQLite stores and policy folders."""

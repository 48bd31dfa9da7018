"""Reading and writing files: atomic writes, JSON documents, SQLite and policy folders."""

"""MindRecord's records, and the pages of its SQLite index."""

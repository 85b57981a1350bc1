"""Finding, reading, compressing and committing files, on disk and in object storage."""

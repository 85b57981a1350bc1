"""ArrayRecord: serialized records in hashed, compressed groups, with an index at the end of each file."""

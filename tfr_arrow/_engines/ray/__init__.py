"""Ray Data's source and sink, and tasks on Ray."""

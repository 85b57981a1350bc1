"""Values, types and tables as text for people."""

"""What `inspect` finds, and how values are shown to people."""

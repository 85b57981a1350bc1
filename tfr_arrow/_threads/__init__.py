"""The two thread pools: one for reads and one for writes."""

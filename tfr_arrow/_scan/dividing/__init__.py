"""Cut a scan into parts for fragments, workers and clusters."""

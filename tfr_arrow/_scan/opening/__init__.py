"""Find out what a source holds, and choose its container and decoder."""

"""Sources to byte streams and back: listing, compression, atomic outputs."""

"""The tfr-arrow command."""

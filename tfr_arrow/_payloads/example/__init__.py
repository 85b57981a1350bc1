"""Example and SequenceExample payloads."""

"""Example and SequenceExample: locate, measure and fill to read, and encode to write."""

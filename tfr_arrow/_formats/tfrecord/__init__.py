"""The TFRecord container: byte streams to raw records and back."""

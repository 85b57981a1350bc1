"""Raw records to typed Arrow batches and back."""

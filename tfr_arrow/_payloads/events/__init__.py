"""TensorBoard event logs: a row for each summary value."""

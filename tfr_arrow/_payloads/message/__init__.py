"""Protobuf messages of any type as columns, steered by a description of the type."""

"""Protobuf messages of any type, steered by tables."""

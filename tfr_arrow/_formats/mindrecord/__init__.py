"""MindSpore's MindRecord format: a container and a decoder for the scan plan, and shards to write."""

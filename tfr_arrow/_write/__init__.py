"""The write plan, which shuffles, partitions, shards and publishes for every format."""

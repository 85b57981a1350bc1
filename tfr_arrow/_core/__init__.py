"""The options, and the types that every format and every scan share."""

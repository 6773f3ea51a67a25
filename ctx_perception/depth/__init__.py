"""Depth under glass and in holes."""

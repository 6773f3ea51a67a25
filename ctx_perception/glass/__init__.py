"""Glass masks and instances."""

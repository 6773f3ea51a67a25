"""Whole recordings into result folders, one at a time or many at once."""

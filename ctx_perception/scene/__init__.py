"""The room's frame, its planes and regions, and what supports what."""

"""Frames in and results out: decoding, pairing, bags and folders."""

"""Cameras, registration, clouds, normals and planes."""

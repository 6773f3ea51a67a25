"""For pip, which reads pyproject.toml. colcon builds with CMakeLists.txt."""

from setuptools import setup

setup()

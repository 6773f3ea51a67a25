"""See what a depth camera misses. The public entry is `ctx_perception.pipeline`."""

from pkgutil import extend_path

# colcon generates `ctx_perception.msg` and `ctx_perception.srv` in another folder.
__path__ = extend_path(__path__, __name__)

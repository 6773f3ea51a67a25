"""The settings as ROS parameters."""

import array
from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from ctx_perception.settings import Settings, fields, nearest


def declare_settings(node: Node) -> Settings:
    """Declare every setting, and return them with the user's values."""
    known = Settings().flat()
    given = {name: p.value for name, p in node._parameter_overrides.items()}
    for name in given.keys() - known.keys():
        if not (node.has_parameter(name) or name.startswith('qos_overrides')):
            node.get_logger().warning(
                f'there is no setting {name}; the nearest is {nearest(name, known)}'
            )
    settings = changed(Settings(), given.items())
    values = settings.flat()
    for name, field in fields():
        value = list(values[name]) if isinstance(values[name], tuple) else values[name]
        node.declare_parameter(name, value, _descriptor(field), ignore_override=True)
    return settings


def changed(settings: Settings, values: Iterable[tuple[str, Any]]) -> Settings:
    """`settings` with those of the parameters' names and values that are settings."""
    known = settings.flat()
    return settings.updated(
        {n: list(v) if isinstance(v, array.array) else v for n, v in values if n in known}
    )


def _descriptor(field: FieldInfo) -> ParameterDescriptor:
    # Dynamic typing lets 1 stand for 1.0; the settings model checks the type.
    descriptor = ParameterDescriptor(description=field.description, dynamic_typing=True)
    limits = [
        getattr(rule, end) for end in ('ge', 'le') for rule in field.metadata if hasattr(rule, end)
    ]
    if limits and field.annotation is int:
        descriptor.integer_range = [IntegerRange(from_value=limits[0], to_value=limits[1])]
    elif limits:
        low, high = map(float, limits)
        descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    elif get_origin(field.annotation) is Literal:
        descriptor.additional_constraints = 'One of: ' + ', '.join(get_args(field.annotation))
    return descriptor

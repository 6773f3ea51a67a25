"""Files of settings: plain YAML, or ROS parameter files."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from ctx_perception.errors import InputError
from ctx_perception.io.files import naming, read_text

_MOST_VALUES = 10_000


def flatten(entries: Iterable[tuple[Any, Any]]) -> Iterator[tuple[str, Any]]:
    """Each value among nested names and values, by its dotted name."""
    for name, value in entries:
        if isinstance(value, Mapping):
            yield from (
                (f'{str(name).strip()}.{key}', inner) for key, inner in flatten(value.items())
            )
        else:
            yield str(name).strip(), value


def read_parameters(path: Path) -> dict[str, Any]:
    """The values by dotted name. Repeated sections are merged, and blank values left out."""
    try:
        with naming(path):
            document = yaml.load(_plain_spaces(read_text(path)), _Loader) or {}
            if not isinstance(document, Mapping):
                raise InputError('expected names with values, such as `detection.min_score: 0.5`')
            named = ((k.rpartition('ros__parameters.')[2], v) for k, v in document.items())
            return _agreed((k, v) for k, v in named if k not in ('use_sim_time', 'autostart'))
    except (yaml.YAMLError, ValueError) as error:  # the second for a date that does not exist
        raise InputError(f'{path}: not YAML: {" ".join(str(error).split())}') from error


def _plain_spaces(text: str) -> str:
    """Text that was pasted from a web page has no-break spaces in indents and after colons."""
    return re.sub('(?m)(^|:)[ \xa0]+', lambda spaces: spaces[0].replace('\xa0', ' '), text)


def _agreed(entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in entries:
        if value is not None and values.setdefault(name, value) != value:
            raise InputError(f'{name} is both {values[name]} and {value}, for different nodes')
    return values


def _section(loader: yaml.SafeLoader, node: yaml.MappingNode) -> dict[str, Any]:
    """PyYAML would keep only the last of two sections with one name."""
    loader.flatten_mapping(node)
    values = dict(flatten(loader.construct_pairs(node, deep=True)))
    if len(values) > _MOST_VALUES:  # aliases can multiply without end
        raise InputError(f'holds more than {_MOST_VALUES} values')
    return values


class _Loader(yaml.SafeLoader):
    pass


_Loader.add_constructor(yaml.SafeLoader.DEFAULT_MAPPING_TAG, _section)

"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import yaml
from typer import Argument, Option

from ctx_perception.errors import InputError
from ctx_perception.pipeline import PRODUCTS, known_products
from ctx_perception.settings import Settings

Input = Annotated[Path, Argument(metavar='INPUT', help='A bag or a frame folder.')]
Only = Annotated[str, Option(help='Products, with commas: detections, glass, depth, scene.')]
Preset = Annotated[str, Option('--camera', help='A camera preset, such as kinect2.')]
Config = Annotated[Path | None, Option(help='A YAML file of settings, plain or ROS parameters.')]
Assignments = Annotated[
    list[str] | None, Option('--set', metavar='NAME=VALUE', help='A setting; may be repeated.')
]
Rgb = Annotated[str | None, Option(help='The colour topic, where there is a choice.')]
Depth = Annotated[str | None, Option(help='The depth topic, where there is a choice.')]
Threads = Annotated[int | None, Option(help='CPU threads.')]

ALL_PRODUCTS = ','.join(PRODUCTS)
ROS_REMEDY = 'source ROS 2, or use the .venv that `make demo` sets up'


def products(only: str) -> list[str]:
    """The names in `--only`."""
    return sorted(known_products(name.strip() for name in only.split(',')))


def refuse_to_replace(out: Path) -> None:
    """Stop if writing `out` would lose a file."""
    if out.exists():
        raise InputError(f'{out} exists; remove it or choose another --out')


def topic_flags(rgb: str | None, depth: str | None) -> dict[str, Any]:
    """`--rgb` and `--depth`, as flags for `settings_from`."""
    return {'topics.rgb': rgb, 'topics.depth': depth}


def settings_from(
    camera: str,
    config: Path | None,
    assignments: list[str] | None,
    flags: dict[str, Any] | None = None,
) -> Settings:
    """The defaults, then the preset, the file, `--set`, and the flags that were given."""
    settings = Settings().with_preset(camera) if camera else Settings()
    settings = settings.with_file(config) if config else settings
    for assignment in assignments or []:
        name, equals, text = (part.strip() for part in assignment.partition('='))
        if not equals:
            raise InputError(f'--set {assignment}: expected NAME=VALUE')
        try:
            value = yaml.safe_load(text) if text.startswith('[') else text
        except yaml.YAMLError as error:
            raise InputError(f'--set {assignment}: expected a list such as [1, 2]') from error
        settings = settings.updated({name: value})
    return settings.updated({name: v for name, v in (flags or {}).items() if v is not None})

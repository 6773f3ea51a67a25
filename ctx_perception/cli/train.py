"""`simulate` and `train`: make training frames, and fit the models."""

import itertools
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm
from typer import Argument, Option

from ctx_perception.errors import InputError
from ctx_perception.extras import from_extra
from ctx_perception.glass.segmenter import train_field
from ctx_perception.io.labels import labelled_glass
from ctx_perception.simulation import dataset

app = typer.Typer(
    help='Train a model from frame folders.', no_args_is_help=True, rich_markup_mode=None
)

Folders = Annotated[list[Path], Argument(metavar='FOLDER...', help='Frame folders.')]
Model = Annotated[Path, Option(help='The model file. A stopped run goes on from MODEL.checkpoint.')]
Steps = Annotated[int, Option(min=1, help='Training steps.')]
Threads = Annotated[int, Option(min=1, help='CPU threads.')]
Start = Annotated[Path | None, Option(exists=True, help="Start from another run's checkpoint.")]


def simulate(
    folders: Folders,
    out: Annotated[Path, Option(help='The frame folder to write.')],
    frames: Annotated[int, Option(min=1, help='How many frames.')] = 11000,
    first: Annotated[int, Option(min=0, help='The first frame number, which seeds it.')] = 0,
    size: Annotated[tuple[int, int], Option(help='Width and height.')] = (384, 288),
    scenes: Annotated[dataset.Scenes, Option(help='What they hold.')] = dataset.Scenes.MIXED,
) -> None:
    """Render labelled glass into the real RGB-D frames of each FOLDER."""
    numbers = range(first, first + frames)
    if (out / 'rgb').exists() and not (out / 'instances').exists():
        raise InputError(f'{out} holds frames that were not simulated; choose another --out')
    for _ in tqdm(
        dataset.simulate(folders, out, numbers, size, scenes), total=frames, disable=None
    ):
        pass


def _refuse_to_replace(out: Path) -> None:
    if out.exists():
        raise InputError(f'{out} exists; remove it or choose another --out')


class Method(str, Enum):
    """What `train glass` trains."""

    NETWORK = 'network'
    TRANSFER = 'transfer'
    JOINT = 'joint'


class Evidence(str, Enum):
    """What a field takes."""

    CLASSIC = 'classic'
    NETWORK = 'network'


@app.command()
def glass(
    folders: Folders,
    out: Model,
    method: Annotated[
        Method, Option(help='The network, which needs PyTorch, or a field.')
    ] = Method.NETWORK,
    evidence: Annotated[Evidence, Option(help="A field's evidence.")] = Evidence.CLASSIC,
    frames: Annotated[int, Option(min=1, help='Frames of each folder that a field takes.')] = 200,
    steps: Steps = 17000,
    threads: Threads = 2,
    start: Start = None,
) -> None:
    """Train the glass network or a random field on frames with masks in glass/."""
    _refuse_to_replace(out)
    if method is Method.NETWORK:
        loop = from_extra('ctx_perception.training.loop', 'train')
        task = from_extra('ctx_perception.training.glass', 'train').GlassTask(folders)
        loop.train(task, loop.Schedule(steps, 12, threads, start=start), out)
    else:
        labelled = (pair for f in folders for pair in itertools.islice(labelled_glass(f), frames))
        train_field(
            tqdm(labelled, unit='frame', disable=None), method.value, evidence.value, threads
        ).save(out)


@app.command()
def detector(
    folder: Annotated[Path, Argument(help='A frame folder with annotations.json.')],
    out: Model,
    steps: Steps = 9000,
    threads: Threads = 2,
    start: Start = None,
) -> None:
    """Train the voting network on frames with COCO annotations."""
    _refuse_to_replace(out)
    loop = from_extra('ctx_perception.training.loop', 'train')
    task = from_extra('ctx_perception.training.detector', 'train').DetectorTask(folder)
    loop.train(task, loop.Schedule(steps, 8, threads, start=start), out)

"""`run`: process recordings into result folders or bags."""

import itertools
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm
from typer import Argument, Option

from ctx_perception.cli import options
from ctx_perception.drawing import sheet
from ctx_perception.errors import InputError
from ctx_perception.extras import from_extra
from ctx_perception.frame import Frame
from ctx_perception.io.movies import movie
from ctx_perception.io.recordings import open_recording
from ctx_perception.io.result_bag import result_bag
from ctx_perception.io.result_folder import MOVIE, ResultFolder
from ctx_perception.pipeline import Pipeline
from ctx_perception.results import Box, Result
from ctx_perception.settings import Settings

_STILLS_A_SECOND = 2.0


class Format(str, Enum):
    """What `--out` becomes."""

    FOLDER = 'folder'
    BAG = 'bag'


class CloudFormat(str, Enum):
    """The file type of `--clouds`."""

    PLY = 'ply'
    PCD = 'pcd'


@dataclass(frozen=True)
class _Job:
    settings: Settings
    products: list[str]
    as_bag: bool
    video: bool
    cloud: str
    resume: bool

    def folder(self, source: Path, out: Path) -> ResultFolder:
        described = {'input': source.resolve().name, 'only': self.products, 'bag': self.as_bag}
        values = {name: v for name, v in self.settings.flat().items() if name != 'threads'}
        return ResultFolder(out, self.products, described | values, self.cloud)


def run(
    inputs: Annotated[list[Path], Argument(metavar='INPUT...', help='Bags or frame folders.')],
    out: Annotated[Path, Option(help='The result folder; with several inputs, it gets one each.')],
    only: options.Only = options.ALL_PRODUCTS,
    min_score: Annotated[float | None, Option(help='Lowest score of a detection.')] = None,
    glass_model: Annotated[str | None, Option(help='A glass model file.')] = None,
    detector_model: Annotated[str | None, Option(help='A detector model file.')] = None,
    form: Annotated[
        Format, Option('--format', help="Files, or a bag of the nodes' topics.")
    ] = Format.FOLDER,
    video: Annotated[bool, Option('--video', help=f'Also write {MOVIE}.')] = False,
    clouds: Annotated[CloudFormat | None, Option(help='Also write the inpainted clouds.')] = None,
    overwrite: Annotated[bool, Option('--overwrite', help='Replace earlier results.')] = False,
    resume: Annotated[bool, Option('--resume', help='Finish a run that was stopped.')] = False,
    camera: options.Preset = '',
    rgb: options.Rgb = None,
    depth: options.Depth = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    threads: options.Threads = None,
) -> None:
    """Process every frame of each recording."""
    flags = {
        'detection.min_score': min_score,
        'glass.model': glass_model,
        'detection.model': detector_model,
        'topics.rgb': rgb,
        'topics.depth': depth,
        'threads': threads,
    }
    settings = options.settings_from(camera, config, assignments, flags)
    job = _Job(
        settings,
        options.products(only),
        form is Format.BAG,
        video,
        clouds.value if clouds else '',
        resume,
    )
    if overwrite and resume:
        raise InputError('choose one of --overwrite and --resume')
    if clouds and (job.as_bag or 'depth' not in job.products):
        raise InputError('--clouds needs depth among the products, and --format folder')
    if clouds:
        from_extra('open3d', 'view')
    folders = [job.folder(*pair) for pair in zip(inputs, _destinations(inputs, out), strict=True)]
    for source, folder in zip(inputs, folders, strict=True):
        if not source.exists():
            raise InputError(f'{source}: no such file or folder')
        if folder.path.resolve() == source.resolve() or source.resolve() in map(
            Path.resolve, folder.files()
        ):
            raise InputError(f'{folder.path} is the input; choose another --out')
        folder.check(overwrite=overwrite, resume=resume)
    for source, folder in zip(inputs, folders, strict=True):
        _process(source, folder, job)


def _destinations(inputs: list[Path], out: Path) -> list[Path]:
    if len(inputs) == 1:
        return [out]
    names = [path.resolve().stem if path.is_file() else path.resolve().name for path in inputs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f'two inputs are named {repeated[0]}; run them with an --out each')
    return [out / name for name in names]


def _process(path: Path, folder: ResultFolder, job: _Job) -> None:
    boxes_needed = 'glass' in job.products and not job.as_bag  # glass's 3D boxes come from depth
    pipeline = Pipeline(job.settings, job.products + ['depth'] * boxes_needed)
    with open_recording(path, job.settings) as source, ExitStack() as stack:
        frames = source.frames()
        first = list(
            itertools.islice(frames, 2)
        )  # bad input fails here, before anything is cleared
        pipeline.warm_up()
        folder.begin(resume=job.resume)
        writers: list[Callable[[Result], None]] = [
            stack.enter_context(result_bag(folder.path, job.products)).write
            if job.as_bag
            else folder.write
        ]
        if job.video:
            add = stack.enter_context(movie(folder.path / MOVIE, _rate(first)))
            writers.append(lambda result: add(sheet(result)))
        stack.enter_context(logging_redirect_tqdm())
        progress = tqdm(
            itertools.chain(first, frames), path.name, source.length, unit='frame', disable=None
        )
        # A bag or a movie cannot be added to, so it is made again from the start.
        count = _write_all(
            _results(progress, pipeline, folder, job.resume and len(writers) == 1), writers
        )
    folder.finish()
    logging.getLogger(__name__).info('%s: %d frames written', folder.path, count)


def _rate(first: list[Frame]) -> float:
    gap = ((first[-1].stamp or 0) - (first[0].stamp or 0)) / 1e9
    return float(min(max(round(1 / gap), 1), 120)) if gap > 0 else _STILLS_A_SECOND


def _results(
    frames: 'tqdm[Frame]', pipeline: Pipeline, folder: ResultFolder, resume: bool
) -> Iterator[Result]:
    for frame in frames:
        folder.list_frame(frame)
        resume = resume and folder.has(frame.name)
        if not resume:
            yield pipeline(frame)
        elif frame.stamp is not None:
            pipeline.skip(
                frame,
                [(d['track'], d['label'], Box(*d['box'])) for d in folder.detections(frame.name)],
            )


def _write_all(results: Iterator[Result], writers: list[Callable[[Result], None]]) -> int:
    """Write each result while the next is computed."""
    with ThreadPoolExecutor(1) as pool:
        pending: list[Future[None]] = []
        count = 0
        for result in results:
            for earlier in pending:
                earlier.result()
            pending, count = [pool.submit(write, result) for write in writers], count + 1
        for earlier in pending:
            earlier.result()
    return count

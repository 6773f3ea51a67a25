"""Processing one recording."""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ctx_perception.errors import InputError
from ctx_perception.frame import Frame
from ctx_perception.geometry.mounting import SETTLING_FRAMES
from ctx_perception.io.export.drawing import sheet
from ctx_perception.io.export.media import movie
from ctx_perception.io.export.report import Report
from ctx_perception.io.export.rerun import rerun_recording
from ctx_perception.io.export.result_bag import result_bag
from ctx_perception.io.export.result_folder import (
    BAG_FILES,
    MAP,
    MOVIE,
    REPORT,
    RERUN,
    ResultFolder,
)
from ctx_perception.io.export.tally import Tally
from ctx_perception.io.files import write_whole
from ctx_perception.io.recordings import open_recording
from ctx_perception.io.recordings.bags import Bag
from ctx_perception.io.recordings.source import Source
from ctx_perception.pipeline import Pipeline
from ctx_perception.results import Result
from ctx_perception.runtime.process import prepare_threads
from ctx_perception.runtime.startup import warm_up
from ctx_perception.settings import Settings

_STILLS_A_SECOND = 2.0
_BUFFERED = 3  # frames on either side of the pipeline, whose time per frame is uneven


@dataclass(frozen=True)
class Job:
    """A recording, where its results go, and which are wanted. `cloud` is a file type, or empty."""

    source: Path
    out: Path
    settings: Settings
    products: list[str]
    as_bag: bool = False
    video: bool = False
    report: bool = False
    cloud: str = ''
    resume: bool = False
    overwrite: bool = False
    all_topics: bool = False
    rerun: bool = False

    def folder(self) -> ResultFolder:
        """The result folder, which only the same job may resume."""
        described = {'input': self.title, 'only': self.products, 'bag': self.as_bag}
        values = {name: v for name, v in self.settings.flat().items() if name != 'threads'}
        products = [] if self.as_bag else self.products
        return ResultFolder(self.out, products, described | values, self.cloud, self.whole_files)

    @property
    def title(self) -> str:
        """The recording's name."""
        return self.source.resolve().name

    @property
    def model_files(self) -> list[Path]:
        """The models that the settings name in place of the shipped ones, and a saved world."""
        return list(filter(Path.is_file, self.settings.files().values()))

    @property
    def whole_files(self) -> list[str]:
        """The files that cannot be added to, and so are made again from the start."""
        mapped = self.report and 'world' in self.products
        asked = {MOVIE: self.video, REPORT: self.report, MAP: mapped, RERUN: self.rerun}
        return [*BAG_FILES] * self.as_bag + [name for name, wanted in asked.items() if wanted]


def process(job: Job, foreground: bool = False) -> str:
    """Do `job`, and return a line on what it read. In the `foreground`, show progress."""
    prepare_threads()
    folder = job.folder()
    boxes_needed = 'glass' in job.products and not job.as_bag  # glass's 3D boxes come from depth
    pipeline = Pipeline(job.settings, job.products + ['depth'] * boxes_needed)
    with open_recording(job.source, job.settings) as source, ExitStack() as stack:
        transforms = _recorded_transforms(source) if job.as_bag else deque()
        frames = stack.enter_context(closing(_ahead(source.frames())))
        first = list(itertools.islice(frames, SETTLING_FRAMES))  # bad input fails here
        folder.identify(first[0], job.model_files)
        earlier = folder.check(overwrite=job.overwrite, resume=job.resume)
        if earlier and job.resume and folder.is_complete(earlier, source.length):
            return 'complete already'
        if foreground:
            warm_up(pipeline)
        pipeline.settle(first)
        stack.enter_context(folder.writing(overwrite=job.overwrite, resume=job.resume))
        writers = _writers(job, folder, _rate(first[:2]), transforms, stack)
        report, tally = Report(job.title), Tally()
        writers += [tally.add, *[report.add] * job.report]
        stack.enter_context(logging_redirect_tqdm())
        shown = tqdm(
            itertools.chain(first, frames),
            job.source.name,
            source.length,
            unit='frame',
            disable=None if foreground else True,
        )
        _write_all(_results(shown, pipeline, folder, job.resume and not job.whole_files), writers)
        estimating = 'world' in job.products and first[0].stamp is not None
        summary = source.summary(pipeline.orientation, estimating=estimating)
        if job.report:
            write_whole(job.out / REPORT, report.page(summary).encode(errors='replace'))
            if plan := report.map():
                write_whole(job.out / MAP, plan.encode(errors='replace'))
        folder.conclude(summary, 0 if source.loss else source.length)
    if source.loss:
        raise InputError(f'{job.source}: {source.loss}. {job.out} holds {summary}')
    if foreground and not job.resume and {'detections', 'glass', 'world'} & set(job.products):
        logging.getLogger(__name__).info('%s', tally)
    return summary


def _recorded_transforms(source: Source) -> deque[tuple[str, Any]]:
    """A queue that is given each TF topic and message as it is read."""
    heard: deque[tuple[str, Any]] = deque()
    if isinstance(source, Bag):
        source.on_transform = lambda topic, message: heard.append((topic, message))
    return heard


def _writers(
    job: Job,
    folder: ResultFolder,
    rate: float,
    transforms: deque[tuple[str, Any]],
    stack: ExitStack,
) -> list[Callable[[Result], None]]:
    writers: list[Callable[[Result], None]] = [folder.write]
    if job.as_bag:
        bag = result_bag(job.out, job.products, transforms, all_topics=job.all_topics)
        writers = [stack.enter_context(bag).write]
    if job.video:
        add = stack.enter_context(movie(job.out / MOVIE, rate))
        writers.append(lambda result: add(sheet(result)))
    if job.rerun:
        writers.append(stack.enter_context(rerun_recording(job.out / RERUN, job.title)).add)
    return writers


def _rate(first: list[Frame]) -> float:
    gap = ((first[-1].stamp or 0) - (first[0].stamp or 0)) / 1e9
    return float(min(max(round(1 / gap), 1), 120)) if gap > 0 else _STILLS_A_SECOND


def _ahead(frames: Iterator[Frame]) -> Generator[Frame, None, None]:
    """Decode a few frames ahead of the one in use."""
    pool = ThreadPoolExecutor(1)
    try:
        coming = deque(pool.submit(next, frames, None) for _ in range(_BUFFERED))
        while (frame := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, frames, None))
            yield frame
    finally:
        pool.shutdown(cancel_futures=True)


def _results(
    frames: Iterable[Frame], pipeline: Pipeline, folder: ResultFolder, resume: bool
) -> Iterator[Result]:
    for frame in frames:
        folder.list_frame(frame)
        resume = resume and folder.has(frame.name)
        if not resume:
            yield pipeline(frame)
        elif frame.stamp is not None:  # later frames of a video depend on this one
            pipeline(frame)


def _write_all(results: Iterator[Result], writers: list[Callable[[Result], None]]) -> None:
    """Write results while the next are computed."""
    with ThreadPoolExecutor(1) as pool:
        pending: deque[Future[None]] = deque()
        for result in results:
            pending.extend(pool.submit(write, result) for write in writers)
            while len(pending) > _BUFFERED * len(writers):
                pending.popleft().result()
        for earlier in pending:
            earlier.result()

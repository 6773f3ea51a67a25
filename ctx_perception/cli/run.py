"""`run`: process recordings into result folders or bags."""

import os
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ctx_perception.cli import options
from ctx_perception.cli.cluster import run_all
from ctx_perception.cli.job import Job
from ctx_perception.errors import InputError
from ctx_perception.io.export.result_folder import MOVIE, REPORT, RERUN
from ctx_perception.runtime.extras import from_extra
from ctx_perception.settings import Settings


class Format(str, Enum):
    """What `--out` becomes."""

    FOLDER = 'folder'
    BAG = 'bag'


class CloudFormat(str, Enum):
    """The file type of `--clouds`."""

    PLY = 'ply'
    PCD = 'pcd'


@options.with_settings(*options.TOPICS, *options.MODELS)
def run(
    settings: Settings,
    inputs: Annotated[list[Path], Argument(metavar='INPUT...', help='Bags or frame folders.')],
    out: Annotated[Path, Option(help='The result folder; with several inputs, it gets one each.')],
    only: options.Only = options.ALL_PRODUCTS,
    form: Annotated[
        Format, Option('--format', help="Files, or a bag of the nodes' topics.")
    ] = Format.FOLDER,
    all_topics: Annotated[
        bool, Option('--all-topics', help='In a bag, also full clouds and overlays.')
    ] = False,
    video: Annotated[bool, Option('--video', help=f'Also write {MOVIE}.')] = False,
    report: Annotated[bool, Option('--report', help=f'Also write {REPORT}.')] = False,
    rerun: Annotated[bool, Option('--rerun', help=f'Also write {RERUN}, for `view`.')] = False,
    clouds: Annotated[CloudFormat | None, Option(help='Also write the inpainted clouds.')] = None,
    overwrite: options.Overwrite = False,
    resume: Annotated[bool, Option('--resume', help='Finish a run that was stopped.')] = False,
    jobs: Annotated[int, Option(min=1, help='Recordings at a time, a process each.')] = 1,
    cluster: Annotated[
        str, Option(metavar='ADDRESS', help='A Dask scheduler to send them to.')
    ] = '',
    threads: Annotated[
        int | None, Option(help='CPU threads for each job; by default, jobs share the cores.')
    ] = None,
) -> None:
    """Process every frame of each recording."""
    products, as_bag = options.products(only), form is Format.BAG
    cloud = clouds.value if clouds else ''
    if overwrite and resume:
        raise InputError('choose one of --overwrite and --resume')
    if cluster and jobs > 1:
        raise InputError("choose one of --jobs and --cluster; a cluster's workers set its pace")
    if clouds and (as_bag or 'depth' not in products):
        raise InputError('--clouds needs depth among the products, and --format folder')
    if all_topics and not as_bag:
        raise InputError('--all-topics needs --format bag')
    if clouds:
        from_extra('open3d', 'view')
    if rerun:
        from_extra('rerun', 'rerun')
    jobs = min(jobs, len(inputs))
    if threads is None:
        share = (os.cpu_count() or 1) // jobs or 1
        threads = min(settings.threads, share) if jobs > 1 else settings.threads
    settings = settings.updated({'threads': threads})
    template = Job(
        out, out, settings, products, as_bag=as_bag, all_topics=all_topics, video=video,
        report=report, rerun=rerun, cloud=cloud, resume=resume, overwrite=overwrite,
    )  # fmt: skip
    work = [
        replace(template, source=source, out=folder)
        for source, folder in zip(inputs, _destinations(inputs, out), strict=True)
    ]
    for job in work:
        _check(job, inputs)
    if faults := run_all(work, jobs, cluster):
        count = f'{len(faults)} of {len(work)} recordings failed; mend them and add --resume'
        raise InputError(faults[0] if len(work) == 1 else '\n  '.join([count, *faults]))


def _check(job: Job, inputs: list[Path]) -> None:
    if not job.source.exists():
        raise InputError(f'{job.source}: no such file or folder')
    out = job.out.resolve()
    if inside := [path for path in inputs if path.resolve().is_relative_to(out)]:
        raise InputError(f'{job.out} holds the input {inside[0]}; choose another --out')
    if own := list(filter(job.folder().is_own_world, job.model_files)):
        raise InputError(
            f'the run would replace {own[0]}, which it starts from; choose another --out'
        )
    job.folder().check(overwrite=job.overwrite, resume=job.resume)


def _destinations(inputs: list[Path], out: Path) -> list[Path]:
    if len(inputs) == 1:
        return [out]
    names = [path.resolve().stem if path.is_file() else path.resolve().name for path in inputs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f'two inputs are named {repeated[0]}; run them with an --out each')
    return [out / name for name in names]

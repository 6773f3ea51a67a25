"""The command line: one module for each command, and one line for each error."""

import logging
import signal
import sys

import typer

from ctx_perception.cli import bench, demo, doctor, evaluate, play, run, train, view
from ctx_perception.errors import InputError
from ctx_perception.nodes.environment import keep_freed_memory

app = typer.Typer(
    help='See what a depth camera misses: half-hidden objects, glass, and the depth under glass.',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run.run)
app.command(context_settings={'allow_extra_args': True, 'ignore_unknown_options': True})(play.play)
for command in (bench.bench, view.view, doctor.doctor, demo.demo, train.simulate):
    app.command()(command)
app.command('eval')(evaluate.evaluate)
app.add_typer(train.app, name='train')


def main() -> None:
    """Run the command in `sys.argv`."""
    logging.basicConfig(format='%(message)s')
    logging.getLogger('ctx_perception').setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    keep_freed_memory()
    try:
        app()
    except InputError as error:
        sys.exit(f'error: {error}')
    except OSError as error:
        sys.exit(f'error: {error.filename or "cannot go on"}: {error.strerror or error}')

"""Many recordings, in processes and on a real Dask scheduler."""

import shutil
import signal
import subprocess
import time

import psutil
import pytest
from distributed import LocalCluster
from helpers import COMMAND, camera_messages, cli, files, repeated, write_bag

pytestmark = pytest.mark.usefixtures('warm')
ONLY = '--only', 'detections'


@pytest.fixture(scope='module')
def recordings(frames, tmp_path_factory):
    """A long bag and a short one, and under `expected` what one process makes of them."""
    folder = tmp_path_factory.mktemp('fleet')
    video = repeated([frame.resized(320, 240) for frame in frames], 60)
    bags = [
        write_bag(folder / name, camera_messages(video[:n])) for name, n in (('a', 60), ('b', 2))
    ]
    assert cli('run', *bags, '--out', folder / 'expected', *ONLY).returncode == 0
    return bags, files(folder / 'expected')


@pytest.fixture
def cluster():
    options = {'host': '127.0.0.1', 'dashboard_address': '127.0.0.1:0', 'threads_per_worker': 1}
    with LocalCluster(n_workers=2, silence_logs=50, **options) as started:
        yield started


def at_work(out, run):
    """Wait for the first result of the long bag."""
    while not any(out.glob('a/detections/0*')):
        assert run.poll() is None, run.stderr.read()
        time.sleep(0.01)


@pytest.mark.parametrize('way', ['processes', 'cluster'])
def test_a_bad_recording_costs_only_itself_and_resume_finishes(way, recordings, tmp_path, request):
    (long, short), expected = recordings
    options = ['--out', tmp_path / 'out', *ONLY, '--jobs', 2]
    if way == 'cluster':
        options[-2:] = '--cluster', request.getfixturevalue('cluster').scheduler_address
    (tmp_path / 'b').mkdir()
    failed = cli('run', long, tmp_path / 'b', *options)
    assert failed.returncode == 1
    assert '1 of 2 recordings failed' in failed.stderr and 'Traceback' not in failed.stderr
    written = (tmp_path / 'out' / 'a' / 'frames.csv').stat().st_mtime_ns
    shutil.copytree(short, tmp_path / 'b', dirs_exist_ok=True)
    assert cli('run', long, tmp_path / 'b', *options, '--resume').returncode == 0
    assert files(tmp_path / 'out') == expected
    assert (tmp_path / 'out' / 'a' / 'frames.csv').stat().st_mtime_ns == written


@pytest.mark.parametrize('way', ['processes', 'cluster'])
def test_the_work_of_a_killed_worker_is_done_again(way, recordings, tmp_path, request):
    bags, expected = recordings
    cluster = request.getfixturevalue('cluster') if way == 'cluster' else None
    options = ['--cluster', cluster.scheduler_address] if cluster else ['--jobs', '2']
    command = [*COMMAND, 'run', *bags, '--out', tmp_path, *ONLY, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        at_work(tmp_path, run)
        if cluster:
            workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
        else:
            children = psutil.Process(run.pid).children()
            workers = [child for child in children if 'spawn_main' in ' '.join(child.cmdline())]
        for worker in workers:
            worker.kill()
        assert workers and run.wait(300) == 0, run.stderr.read()
    assert files(tmp_path) == expected


def test_an_interrupt_leaves_no_worker(recordings, tmp_path):
    command = [*COMMAND, 'run', *recordings[0], '--out', tmp_path, '--jobs', '2']
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        at_work(tmp_path, run)
        children = psutil.Process(run.pid).children()
        run.send_signal(signal.SIGINT)
        assert (run.wait(60), 'Traceback' in run.stderr.read()) == (130, False)
    assert not psutil.wait_procs(children, 30)[1]
    assert not (tmp_path / 'a' / 'frames.csv').exists()


def test_a_provider_that_is_not_there_is_named(recordings, tmp_path):
    outcome = cli('run', recordings[0][1], '--out', tmp_path, '--set', 'provider=Abacus')
    assert outcome.stderr.startswith('error: this ONNX Runtime has no provider Abacus, only')

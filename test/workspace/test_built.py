"""What `colcon test` runs. It needs only the built package and its run-time libraries."""

import subprocess
import sys


def test_the_built_nodes_process_a_scene(tmp_path):
    start = 'from ctx_perception.cli.main import main; main()'
    command = [sys.executable, '-c', start, 'demo', '--frames', '2', '--no-rviz', '--out', '.']
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / 'demo.png').stat().st_size > 100_000

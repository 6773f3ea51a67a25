import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import ROOT, cli

from ctx_perception.io.export.drawing import sheet
from ctx_perception.io.recordings.folders import write_frame
from ctx_perception.pipeline import Camera, Frame, Pipeline, Settings
from ctx_perception.runtime.network import Runtime, model_file
from ctx_perception.training.evaluation.glass import iou


def python(code, **options):
    return subprocess.run(
        [sys.executable, '-c', textwrap.dedent(code)], capture_output=True, text=True, **options
    )


def test_a_4k_frame_gives_the_same_scene_at_its_own_size(frames):
    still, pipeline = replace(frames[1], stamp=None), Pipeline()
    large = still.resized(3840, 2880)
    small, result = pipeline(still), pipeline(large)
    assert result.inpainted.cloud.shape == result.glass.probability.shape == (2880, 3840)
    assert iou(cv2.resize(result.glass.mask, (640, 480)) > 127, small.glass.mask > 0) > 0.8
    boxes = np.array([found.visible_box for found in result.detections]) / 6
    assert abs(boxes - small.detections[0].visible_box).max(1).min() < 10
    measured = result.inpainted.source == 1
    np.testing.assert_array_equal(result.inpainted.depth[measured], large.depth[measured])


@pytest.mark.parametrize(
    'glass', [{}, {'method': 'joint', 'evidence': 'classic'}, {'method': 'transfer'}], ids=str
)
@pytest.mark.parametrize('size', [(1, 1), (3, 2), (17, 401), (900, 5), (333, 257)])
def test_any_size_works(size, glass, frames):
    pipeline = Pipeline(
        Settings().updated({'detection.min_score': 0, 'glass': glass | {'min_score': 0}})
    )
    for frame in frames[:2]:
        rgb, depth = (
            cv2.resize(layer, size, interpolation=0) for layer in (frame.rgb, frame.depth)
        )
        result = pipeline(
            Frame(rgb, depth, Camera(*size, 300, 300, size[0] / 2, size[1] / 2), frame.stamp)
        )
        assert result.glass.mask.shape == result.inpainted.depth.shape == size[::-1]
        assert sheet(result).shape[1] == 1280


def test_the_callers_arrays_are_not_changed(frames):
    rgb, depth = frames[0].rgb.copy(), np.nan_to_num(frames[0].depth)
    depth[:, :30] = 0
    before = depth.copy()
    Pipeline()(Frame(rgb, depth, frames[0].camera))
    np.testing.assert_array_equal(depth, before)
    np.testing.assert_array_equal(rgb, frames[0].rgb)


def test_after_warming_up_no_frame_compiles_anything(warm):
    outcome = python("""
        import sys, numpy as np
        from dataclasses import replace
        from ctx_perception.pipeline import Pipeline
        from ctx_perception.training.simulation import room

        def signatures():
            modules = [m for n, m in sys.modules.items() if 'ctx_' in n and 'simul' not in n]
            members = [f for module in modules for f in vars(module).values()]
            return {(f.__name__, s) for f in members for s in getattr(f, 'signatures', ())}

        frames, pipeline = [shot.frame for shot in room.film(2)], Pipeline()
        pipeline.warm_up()
        before = signatures()
        locked = np.frombuffer(frames[0].rgb.tobytes(), np.uint8).reshape(480, 640, 3)
        strided = replace(frames[0], rgb=locked[::-1], depth=frames[0].depth.T.copy().T)
        frames += [replace(frames[0], rgb=locked), strided]
        for frame in [*frames, frames[0].resized(1920, 1080)]:
            pipeline(frame).complete()
        print(signatures() - before)
    """)
    assert outcome.stdout == 'set()\n', outcome.stdout + outcome.stderr


def test_two_pipelines_run_in_two_threads_on_numbas_unsafe_layer(warm):
    outcome = python(
        """
        from concurrent.futures import ThreadPoolExecutor
        from ctx_perception.pipeline import Pipeline
        from ctx_perception.training.simulation import room

        frame = next(room.film(1)).frame
        work = lambda pipeline: [pipeline(frame).inpainted.cloud.tobytes() for _ in range(5)]
        one, other = ThreadPoolExecutor(2).map(work, [Pipeline(), Pipeline()])
        print(one == other)
        """,
        env=os.environ | {'NUMBA_THREADING_LAYER': 'workqueue'},
    )
    assert outcome.stdout == 'True\n', outcome.stderr


def test_kernels_compile_where_no_cache_can_be_written(tmp_path):
    """Root can write anywhere, so files stand where the cache folders would go."""
    ignored = shutil.ignore_patterns('__pycache__', 'models', 'share')
    shutil.copytree(ROOT / 'ctx_perception', tmp_path / 'ctx_perception', ignore=ignored)
    (tmp_path / 'ctx_perception' / '__pycache__').touch()
    nowhere = str(tmp_path / 'ctx_perception' / '__pycache__' / 'home')
    environment = os.environ | dict.fromkeys(('HOME', 'XDG_CACHE_HOME', 'NUMBA_CACHE_DIR'), nowhere)
    code = 'import numpy, ctx_perception.frame as f; print(f.to_metres(numpy.uint16([1500])))'
    outcome = python(code, cwd=tmp_path, env=environment)
    assert (outcome.stdout, outcome.stderr.count('NUMBA_CACHE_DIR')) == ('[1.5]\n', 1)


def test_onnx_runtime_keeps_no_identifier_for_telemetry(tmp_path):
    hidden = 'ORT_DISABLE_TELEMETRY', 'XDG_CACHE_HOME', 'CI'
    environment = {k: v for k, v in os.environ.items() if k not in hidden} | {'HOME': str(tmp_path)}
    outcome = python('import ctx_perception.pipeline as p; p.Pipeline()', env=environment)
    assert (outcome.returncode, list(tmp_path.rglob('Microsoft'))) == (0, [])


def test_a_missing_library_names_the_interpreter():
    outcome = python("""
        import sys
        sys.modules['numba'] = None
        from ctx_perception.nodes.main import run_node
        run_node('detector')
    """)
    assert outcome.returncode == 1
    assert outcome.stderr.startswith(f'detector: {sys.executable} cannot import numba')


@pytest.mark.parametrize('form', ['ply', 'pcd'])
def test_clouds_are_written_through_open3d(form, frames, tmp_path):
    open3d = pytest.importorskip('open3d', exc_type=ImportError)
    write_frame(tmp_path / 'in', frames[0])
    assert cli('run', tmp_path / 'in', '--out', tmp_path / 'out', '--clouds', form).returncode == 0
    cloud = open3d.io.read_point_cloud(str(tmp_path / 'out' / 'clouds' / f'000000.{form}'))
    depth = cv2.imread(str(tmp_path / 'out' / 'depth' / '000000.png'), -1)
    np.testing.assert_allclose(np.asarray(cloud.points)[:, 2], depth[depth > 0] / 1000, atol=6e-4)
    assert 255 * np.mean(cloud.colors, 0) == pytest.approx(frames[0].rgb[depth > 0].mean(0), abs=1)


def test_a_passive_wait_policy_stops_the_networks_spinning(monkeypatch):
    monkeypatch.setenv('OMP_WAIT_POLICY', 'passive')
    options = Runtime().open(model_file('panes', '')).get_session_options()
    assert options.get_session_config_entry('session.intra_op.allow_spinning') == '0'

"""Runs where the `train` extra is installed."""

import json

import numpy as np
import pytest
from helpers import cli

from ctx_perception.io import rle
from ctx_perception.io.folders import write_frame
from ctx_perception.io.pictures import write_picture
from ctx_perception.pipeline import Pipeline, Settings

torch = pytest.importorskip('torch')


@pytest.mark.parametrize(('size', 'stride'), [(3, 1), (5, 2)])
def test_the_fast_depthwise_gradient_equals_pytorchs(size, stride):
    from ctx_perception.training.depthwise import accelerate

    layer = torch.nn.Conv2d(6, 6, size, stride, size // 2, groups=6, bias=False)
    images = torch.randn(2, 6, 9, 12, requires_grad=True)
    expected = torch.autograd.grad(layer(images).square().sum(), [images, layer.weight])
    accelerate(layer)
    torch.testing.assert_close(
        torch.autograd.grad(layer(images).square().sum(), [images, layer.weight]),
        expected,
        atol=1e-4,
        rtol=1e-4,
    )


def test_both_networks_train_from_a_folder_and_load(shots, tmp_path):
    shot = shots[0]
    write_frame(tmp_path, shot.frame)
    write_picture(tmp_path / 'glass' / '000000.png', (shot.truth.ids > 0) * np.uint8(255))
    coco = {
        'categories': [{'id': 1, 'name': 'seat'}],
        'images': [{'id': 1, 'file_name': '000000.jpg'}],
        'annotations': [
            {'image_id': 1, 'category_id': 1, 'segmentation': rle.encode(c, (0, 0), (640, 480))}
            for c in shot.chairs
        ],
    }
    (tmp_path / 'annotations.json').write_text(json.dumps(coco))
    for kind in ('glass', 'detector'):
        outcome = cli('train', kind, tmp_path, '--out', tmp_path / f'{kind}.onnx', '--steps', 12)
        assert outcome.returncode == 0, outcome.stderr
    models = {
        'glass.model': str(tmp_path / 'glass.onnx'),
        'detection.model': str(tmp_path / 'detector.onnx'),
    }
    result = Pipeline(Settings().updated(models | {'detection.min_score': 0}))(shot.frame)
    assert {detection.label for detection in result.detections} <= {'seat'}
    assert np.isfinite(result.glass.probability).all()

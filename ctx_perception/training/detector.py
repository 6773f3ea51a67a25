"""The voting network and its loss."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from ctx_perception.detection import features
from ctx_perception.training.detector_samples import CONTEXT_CLASSES, DetectorSamples
from ctx_perception.training.fusion import Fusion, Mixer, convolution
from ctx_perception.training.loop import Task
from ctx_perception.training.scenes import IGNORED, load_scenes

_WIDTH = 96


class DetectorTask(Task):
    """Each cell names its class and votes for its object's visible and whole boxes."""

    backbone_rate = 3e-4

    def __init__(self, folder: Path, *, pretrained: bool = True) -> None:
        super().__init__()
        scenes, classes = load_scenes(folder)
        self._samples = DetectorSamples(scenes)
        self.metadata = {'kind': 'detector', 'classes': classes}
        stages: list[tuple[int, nn.Module]] = [
            (160, nn.Sequential(Mixer(160, 7), Mixer(160, 7), Mixer(160, 7))),
            (128, nn.Sequential(Mixer(128, 5), Mixer(128, 5))),
            (_WIDTH, nn.Sequential(Mixer(_WIDTH, 5, 1), Mixer(_WIDTH, 3, 1), nn.ReLU())),
        ]
        stem = convolution(features.GEOMETRY_CHANNELS, 16, 3)
        self.fusion = Fusion(stem, stages, pretrained=pretrained, whole_view=True)
        self.classes = nn.Conv2d(_WIDTH, len(classes) + 1, 1)
        self.votes = nn.Conv2d(_WIDTH, features.VOTE_CHANNELS, 1)
        self.context = nn.Conv2d(_WIDTH, CONTEXT_CLASSES, 1)  # only steadies the features
        with torch.no_grad():
            self.get_parameter('classes.bias')[0] = 4
            self.votes.weight *= 0.1

    def forward(self, rgb: Tensor, geometry: Tensor) -> Tensor:
        decoded = self.fusion(rgb, geometry)
        raw = self.votes(decoded)
        parts = [
            self.classes(decoded).softmax(1)[:, 1:],
            _distances(raw),
            raw[:, features.HIDDEN_SIDES].relu(),
            raw[:, features.QUALITY :].sigmoid(),
        ]
        return torch.cat(parts, 1)

    def sample(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self._samples(rng)

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        decoded = self.fusion(batch['rgb'], batch['geometry'])
        labels, on_object = batch['label'], batch['label'] > 0
        misses = cross_entropy(
            self.classes(decoded).float(), labels, ignore_index=IGNORED, reduction='none'
        )
        emphasis = torch.where(on_object, 1 + 12 * batch['weight'], 1)
        context = self.context(decoded[:, :, ::2, ::2]).float()
        context_misses = cross_entropy(
            context, batch['context'][:, ::2, ::2], ignore_index=IGNORED, reduction='none'
        )
        raw = self.votes(decoded).float().permute(0, 2, 3, 1)[on_object]
        targets = {key: batch[key][on_object] for key in _PER_CELL}
        centres = (on_object.nonzero()[:, [2, 1]] + 0.5) * features.VOTE_STRIDE
        return {
            'class': 2 * (misses * emphasis).mean(),
            'context': 0.5 * context_misses.mean(),
            **_vote_losses(raw, centres, targets),
        }


_PER_CELL = ('visible', 'whole', 'fraction', 'clear', 'weight')


def _distances(raw: Tensor) -> Tensor:
    return 40 * raw[:, features.VISIBLE_SIDES].clamp(max=4).exp()


def _area(low: Tensor, high: Tensor) -> Tensor:
    return (high - low).clamp(min=0).prod(1)


def _vote_losses(raw: Tensor, centres: Tensor, targets: dict[str, Tensor]) -> dict[str, Tensor]:
    sides, truth = _distances(raw), targets['visible']
    low, high = centres - sides[:, :2], centres + sides[:, 2:]
    shared = _area(low.maximum(truth[:, :2]), high.minimum(truth[:, 2:]))
    union = _area(low, high) + _area(truth[:, :2], truth[:, 2:]) - shared
    hull = _area(low.minimum(truth[:, :2]), high.maximum(truth[:, 2:]))
    iou = shared / union
    size = (truth[:, 2:] - truth[:, :2]).repeat(1, 2)
    hidden = ((targets['whole'] - truth) * torch.tensor([-1, -1, 1, 1]) / size).clamp(0, 1.5)
    reach = nn.functional.smooth_l1_loss(
        raw[:, features.HIDDEN_SIDES], hidden, reduction='none', beta=0.2
    )
    quality, fraction = (
        binary_cross_entropy_with_logits(raw[:, channel], target, reduction='none')
        for channel, target in (
            (features.QUALITY, iou.detach()),
            (features.VISIBLE_FRACTION, targets['fraction']),
        )
    )
    weight = targets['weight'] / (targets['weight'].sum() + 1)
    # Pasted occlusions are rare beside clear views, so they count for more.
    known = weight * targets['clear'] * torch.where(targets['fraction'] < 0.9, 3, 1)
    return {
        'box': 2 * (weight * (2 - iou - union / hull)).sum(),
        'quality': (weight * quality).sum(),
        'whole': (known * (reach.sum(1) + fraction)).sum(),
    }

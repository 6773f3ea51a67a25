"""Fits a head on the frozen networks: for a new detector, or for more classes."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ctx_perception.detection import vote_maps
from ctx_perception.runtime.network import Runtime
from ctx_perception.training.data.labelled import LabelledFrame
from ctx_perception.training.networks import graphs
from ctx_perception.training.networks.added_head import AddedHead
from ctx_perception.training.networks.backbone import traced
from ctx_perception.training.networks.detector_head import DetectorHead
from ctx_perception.training.networks.detector_samples import (
    IGNORED,
    WHOLE,
    DetectorSamples,
    Sample,
    Targets,
)
from ctx_perception.training.networks.loop import Batch, Task
from ctx_perception.training.networks.stored_views import PER_CELL, VIEW, store
from ctx_perception.training.networks.voting import cell_centres, context_loss, vote_losses


class Source(NamedTuple):
    """Frames in which every object of `classes` is labelled. Of other classes they say nothing."""

    frames: list[LabelledFrame]
    classes: Sequence[str]


def look(
    base: onnx.ModelProto,
    sources: Sequence[Source],
    classes: list[str],
    file: Path,
    count: int,
    first_share: float,
    threads: int,
) -> np.ndarray:
    """`count` views of the sources, stored in `file`. The later ones share by their sizes."""
    samples = DetectorSamples([s.frames for s in sources], Targets(sources[0].frames, classes))
    shares = np.array([len(source.frames) for source in sources[1:]]) ** 0.8
    shares = np.append(first_share, (1 - first_share) * shares / max(shares.sum(), 1))
    order = np.random.default_rng(0).choice(len(sources), count, p=shares / shares.sum())

    def sample(number: int, rng: np.random.Generator) -> Sample:
        source = order[number]
        earlier = int(np.count_nonzero(order[:number] == source))
        return samples.whole(source, earlier, rng) | {'source': source}

    runtime = Runtime(threads)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(base, path := Path(folder) / 'base.onnx')
        return store(file, count, sample, runtime.open(path), runtime.network('backbone'))


class _StoredTask(Task):
    """Learns from stored views, by which it standardises the inputs of `readers`."""

    backbone_rate = 0.0

    def __init__(self, views: np.ndarray, readers: nn.ModuleDict) -> None:
        super().__init__()
        self._views, some = views, views[:: len(views) // 32 + 1]
        for name, reader in readers.items():
            reader.standardise(torch.from_numpy(some[name].copy()))  # type: ignore[operator]

    def samples(self, rng: np.random.Generator, count: int) -> list[dict[str, np.ndarray]]:
        chosen = rng.integers(len(self._views), size=count)
        return [{name: self._views[i][name] for name in VIEW.names or ()} for i in chosen]


def _cells(batch: Batch) -> Batch:
    cells = {name: batch[name].flatten(0, 1) for name in PER_CELL}
    return cells | {'centre': cell_centres(cells['index'], WHOLE[0] // vote_maps.VOTE_STRIDE)}


class AdditionTask(_StoredTask):
    """Further classes, of which the views label every object."""

    def __init__(self, views: np.ndarray, classes: int) -> None:
        head = AddedHead(classes)
        super().__init__(views, head.read)
        self.head = head

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        (logits, own), cells = self.head.sampled(batch), _cells(batch)
        return {'class': _class_loss(logits, cells), **vote_losses(own, cells)}


class HeadTask(_StoredTask):
    """A detector's own classes. `labelled` holds those that each source of the views labels."""

    def __init__(
        self, views: np.ndarray, classes: list[str], labelled: Sequence[Sequence[str]]
    ) -> None:
        head = DetectorHead(len(classes))
        super().__init__(views, head.read)
        possible = [[True, *(name not in own for name in classes), True] for own in labelled]
        self.head, self._unnamed = head, torch.tensor(possible)  # what an unlabelled cell may be

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        (logits, own, context), second = self.head.sampled(batch)
        cells, unnamed = _cells(batch), self._unnamed.to(logits.device)[batch['source']]
        possible = unnamed.repeat_interleave(batch['index'].shape[1], 0)
        complete = unnamed.sum(1).eq(2).repeat_interleave(batch['index'].shape[1])
        cells['unnamed'] = cells['unnamed'] | (~complete & (cells['label'] == logits.shape[1] - 1))
        surroundings = cells | {'label': torch.where(complete, cells['label'], IGNORED)}
        return {
            'class': _class_loss(logits, cells, possible),
            **vote_losses(own, cells),
            'around': context_loss(context, surroundings),
            'second class': 0.3 * _class_loss(second[0], cells, possible),
            **{f'second {k}': 0.3 * loss for k, loss in vote_losses(second[1], cells).items()},
        }


def _class_loss(logits: Tensor, cells: Batch, possible: Tensor | None = None) -> Tensor:
    """An unnamed cell is right with any of its `possible` classes."""
    logs, label = logits.float().log_softmax(1), cells['label']
    hits = logs.gather(1, label.clamp(min=0)[:, None])[:, 0]
    if possible is not None:
        either = logs.masked_fill(~possible, -1e4).logsumexp(1)
        hits = torch.where(cells['unnamed'], either, hits)
    weight = cells['emphasis'] * cells['stands_for'] * (label != IGNORED)
    return -1.7 * (hits * weight).sum() / cells['stands_for'].sum()


def combined(base: onnx.ModelProto, head: nn.Module, known: int) -> onnx.ModelProto:
    """The whole detector. `base` has `known` classes, which stay; with 0, it has only votes."""
    rows, columns = WHOLE[1] // 8, WHOLE[0] // 8
    example = {
        'features': torch.zeros(1, 1152, 16, 22),
        'geometry': torch.zeros(1, 8, 2 * rows, 2 * columns),
    }
    for name in graphs.TAPS:
        step = 1 + name.startswith('coarse')
        example[name] = torch.zeros(1, VIEW[name].shape[-1], rows // step, columns // step)
    sizes = {'votes': vote_maps.OWN_CHANNELS}
    if known:
        sizes = {'logits': known + 2, **sizes, 'context': vote_maps.CONTEXT_CHANNELS + known}
    example |= {name: torch.zeros(1, size, rows, columns) for name, size in sizes.items()}
    return graphs.joined(base, traced(head, example), list(example), f'head{known}')

"""The training loop, with checkpoints. It runs on a CUDA device where there is one."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from ctx_perception.io.files import replacing
from ctx_perception.training.networks.layers import fold_normalisation

GPU = torch.cuda.is_available()
DEVICE = torch.device('cuda' if GPU else 'cpu')
_CHECKPOINT_STEPS = 250
_WARM_UP_STEPS = 100
_STATISTICS_BATCHES = 40
_ROUNDED_AFTER = 0.85  # of the run; from then on a quantised task trains with rounded weights
_log = logging.getLogger(__name__)

Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Schedule:
    """How long to train: for `steps`, or `minutes` if that is sooner. `start` is a checkpoint."""

    steps: int
    batch: int
    threads: int
    seed: int = 0
    start: Path | None = None
    minutes: float = math.inf


class Task(nn.Module, ABC):
    """A network with its loss. Called on `rgb` and `geometry`, it gives what inference needs."""

    metadata: dict[str, Any]
    backbone_rate: float
    quantised = False  # whether its accuracy survives 8 bits
    float_layers: tuple[str, ...] = ()  # attributes that are exported in float all the same
    fix_statistics_after = 1.0  # the share of the run in which batch normalisation adapts

    @abstractmethod
    def samples(self, rng: np.random.Generator, count: int) -> list[dict[str, np.ndarray]]:
        """A batch's worth of random examples: `rgb`, `geometry` and the targets."""

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The named terms of the loss."""

    def batches(self, schedule: Schedule, steps: range) -> Iterator[Batch]:
        """A batch on `DEVICE` for each step. With a GPU, worker processes make the samples."""

        def stacked(step: Any) -> Batch:
            samples = self.samples(np.random.default_rng([schedule.seed, step]), schedule.batch)
            return {
                key: torch.from_numpy(np.stack([s[key] for s in samples])) for key in samples[0]
            }

        numbers: Any = steps
        workers = max(schedule.threads - 1, 1) * GPU
        if workers:
            cv2.setNumThreads(0)  # its thread pool does not survive a fork
        loader = DataLoader(
            numbers,
            batch_size=None,
            collate_fn=stacked,
            num_workers=workers,
            pin_memory=GPU,
            multiprocessing_context='fork' if workers else None,
        )
        for made in loader:
            batch = {key: value.to(DEVICE, non_blocking=True) for key, value in made.items()}
            batch['geometry'] = batch['geometry'].contiguous(memory_format=torch.channels_last)
            yield batch

    def start_from(self, file: Path) -> None:
        """Take the weights of another run's checkpoint. Other classes get new last layers."""
        earlier, own = torch.load(file, 'cpu', weights_only=True)['weights'], self.state_dict()
        fitting = {k: v for k, v in earlier.items() if k in own and v.shape == own[k].shape}
        self.load_state_dict(fitting, strict=False)

    def finish(self, file: Path) -> dict[str, Any]:
        """Further metadata, fitted to what the exported `file` gives."""
        return {}


def train(task: Task, schedule: Schedule, out: Path) -> None:
    """Fit `task`. A run that was stopped goes on from its checkpoint, named after `out`."""
    torch.set_num_threads(1 if GPU else schedule.threads)
    task.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser, checkpoint = _optimiser(task), out.with_name(out.name + '.checkpoint')
    done = _resume(task, optimiser, checkpoint) if checkpoint.exists() else 0
    if schedule.start and not done:
        task.start_from(schedule.start)
    steps = range(done + 1, schedule.steps + 1)
    batches = task.batches(schedule, range(done + 1, steps.stop + _STATISTICS_BATCHES))
    fixed = rounded = False
    began, recent = time.monotonic(), []
    for step in tqdm(steps, initial=done, total=schedule.steps, disable=None):
        elapsed = (time.monotonic() - began) / 60 / schedule.minutes
        progress = min(max(step / schedule.steps, elapsed), 1)
        if not fixed and progress > task.fix_statistics_after:
            if done / schedule.steps <= task.fix_statistics_after:
                _take_statistics(task, islice(batches, min(_STATISTICS_BATCHES, schedule.steps)))
            fold_normalisation(task, rounded=False)
            fixed = True
        if fixed and task.quantised and not rounded and progress > _ROUNDED_AFTER:
            fold_normalisation(task, rounded=(rounded := True))
        rate = min(1, step / _WARM_UP_STEPS) * (0.505 + 0.495 * math.cos(math.pi * progress))
        recent.append(_step(task, optimiser, next(batches), rate / (1 + fixed)))
        if step % _CHECKPOINT_STEPS == 0 or progress == 1:
            means = {name: sum(r[name] for r in recent) / len(recent) for name in recent[0]}
            losses = {name: round(float(mean), 3) for name, mean in means.items()}
            _log.info('step %d of %d: %s', step, schedule.steps, losses)
            state, recent = {'weights': task.state_dict(), 'optimiser': optimiser.state_dict()}, []
            with replacing(checkpoint) as partial:
                torch.save(state | {'step': step}, partial)
        if progress == 1:
            break
    task.cpu()


def _resume(task: Task, optimiser: torch.optim.Optimizer, checkpoint: Path) -> int:
    state = torch.load(checkpoint, 'cpu', weights_only=True)
    task.load_state_dict(state['weights'])
    optimiser.load_state_dict(state['optimiser'])
    return int(state['step'])


def _precision() -> torch.autocast:
    """bfloat16 on a GPU. Most CPUs emulate it, many times slower than float32."""
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=GPU)


def _take_statistics(task: Task, batches: Iterable[Batch]) -> None:
    for layer in task.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_running_stats()
            layer.momentum = None
    with torch.no_grad(), _precision():
        for batch in batches:
            task.losses(batch)


def _optimiser(task: Task) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in task.named_parameters():
        peak = task.backbone_rate if '.backbone.' in name else 2e-3
        groups.setdefault((peak, 0.05 if parameter.ndim > 1 else 0), []).append(parameter)
    return torch.optim.AdamW(
        [{'params': p, 'peak': peak, 'weight_decay': decay} for (peak, decay), p in groups.items()]
    )


def _step(task: Task, optimiser: torch.optim.Optimizer, batch: Batch, rate: float) -> Batch:
    for group in optimiser.param_groups:
        group['lr'] = group['peak'] * rate
    with _precision():
        losses = task.losses(batch)
    optimiser.zero_grad()
    torch.stack([loss.float() for loss in losses.values()]).sum().backward()
    nn.utils.clip_grad_norm_(task.parameters(), 5.0, error_if_nonfinite=True)
    optimiser.step()
    return {name: loss.detach() for name, loss in losses.items()}

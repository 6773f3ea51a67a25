"""Runs networks with ONNX Runtime."""

import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import cv2
import numpy as np

from ctx_perception.errors import InputError

# Otherwise it keeps an identifier of the machine, and reports on each model to its makers.
os.environ.setdefault('ORT_DISABLE_TELEMETRY', '1')
import onnxruntime

SHIPPED = Path(__file__).parents[1] / 'models'
FORMAT_VERSION = 3
METADATA_KEY = 'ctx_perception'
_STRIDE = 32
_CPU = 'CPUExecutionProvider'

Session: TypeAlias = onnxruntime.InferenceSession


def input_size(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    """The size of about `pixels` pixels, and nearly the aspect of `size`, that a network takes."""
    scale = math.sqrt(pixels / (size[0] * size[1])) / _STRIDE
    width, height = (min(max(2, round(side * scale)), 64) * _STRIDE for side in size)
    return width, height


def model_file(kind: str, path: str) -> Path:
    """The `kind` of model at `path`, or the shipped one if `path` is empty."""
    file = Path(path).expanduser() if path else SHIPPED / f'{kind}.onnx'
    if not file.is_file():
        raise InputError(f'{file}: no such {kind} model')
    return file


class Runtime(NamedTuple):
    """Where a network runs: its CPU threads, and a provider such as `CPU`, `CUDA` or `OpenVINO`.

    `pool` has any further threads, for work that runs side by side.
    """

    threads: int = 2
    provider: str = 'CPU'
    pool: ThreadPoolExecutor | None = None

    def open(self, file: Path) -> Session:
        """Load any ONNX file."""
        options, provider = onnxruntime.SessionOptions(), self._full_name()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4
        options.enable_mem_pattern = False  # it would keep a second set of buffers
        # Workers spin between layers, but not between frames, where they would starve the rest.
        options.add_session_config_entry('session.force_spinning_stop', '1')
        if os.environ.get('OMP_WAIT_POLICY', '').upper() == 'PASSIVE':  # the cores are shared
            options.add_session_config_entry('session.intra_op.allow_spinning', '0')
        try:
            session = Session(
                file, options, list(dict.fromkeys([provider, _CPU])), enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            cause = 'damaged, or not an ONNX model' if provider == _CPU else f'{provider}: {error}'
            raise InputError(f'{file}: {cause}') from error
        if provider not in session.get_providers():
            raise InputError(f'{provider} is installed but did not start; check its driver')
        return session

    def network(self, kind: str, path: str = '') -> 'Network':
        """The `kind` of network at `path`, or the shipped one if `path` is empty."""
        file = model_file(kind, path)
        return Network(kind, file, self.open(file))

    def _full_name(self) -> str:
        offered = {
            name.removesuffix('ExecutionProvider').lower(): name
            for name in onnxruntime.get_available_providers()
            if not name.startswith('Azure')  # it runs nothing on this machine
        }
        if (wanted := self.provider.lower().removesuffix('executionprovider')) not in offered:
            raise InputError(
                f'this ONNX Runtime has no provider {self.provider}, only {", ".join(offered)}; '
                'install its build for that device, such as onnxruntime-gpu'
            )
        return str(offered[wanted])


def is_ours(session: Session) -> bool:
    """Whether `ctx-perception train` made a model."""
    return METADATA_KEY in session.get_modelmeta().custom_metadata_map


class Network:
    """A model file: an ONNX graph whose metadata says what it is for."""

    def __init__(self, kind: str, file: Path, session: Session) -> None:
        self.file, self._session = file, session
        self.inputs = {given.name for given in session.get_inputs()}
        self._padded = session.get_inputs()[0].shape[-1] == 4
        described = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, '{}')
        self.metadata: dict[str, Any] = json.loads(described)
        if self.metadata.get('kind') != kind:
            raise InputError(f'{file}: not a {kind} model made by `ctx-perception train`')
        if self.metadata['format'] > FORMAT_VERSION:
            raise InputError(
                f'{file}: made by a newer release of ctx_perception; upgrade to use it'
            )

    def __call__(
        self, rgb: np.ndarray, geometry: np.ndarray, **more: np.ndarray
    ) -> list[np.ndarray]:
        """From (height, width, 3) uint8 and float32 geometry to maps, channels first."""
        rgb = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA) if self._padded else rgb
        return self.run(rgb=rgb[None], geometry=geometry[None], **more)

    def run(self, **inputs: np.ndarray) -> list[np.ndarray]:
        """The outputs for a batch of one, without that axis."""
        return [output[0] for output in self._session.run(None, inputs)]

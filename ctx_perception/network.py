"""Runs an RGB-D network with ONNX Runtime."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ctx_perception.errors import InputError

SHIPPED = Path(__file__).parent / 'models'
FORMAT_VERSION = 1
METADATA_KEY = 'ctx_perception'
_STRIDE = 32


def input_size(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    """The size of about `pixels` pixels, and nearly the aspect of `size`, that a network takes."""
    scale = math.sqrt(pixels / (size[0] * size[1])) / _STRIDE
    width, height = (min(max(2, round(side * scale)), 64) * _STRIDE for side in size)
    return width, height


class Network:
    """A model file: an ONNX graph whose metadata says what it is for."""

    def __init__(self, kind: str, path: str, threads: int) -> None:
        """Open the `kind` of model at `path`, or the shipped one if `path` is empty."""
        file = Path(path).expanduser() if path else SHIPPED / f'{kind}.onnx'
        if not file.is_file():
            raise InputError(f'{file}: no such {kind} model')
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Workers spin between layers, but not between frames, where they would starve the rest.
        options.add_session_config_entry('session.force_spinning_stop', '1')
        try:
            self._session = onnxruntime.InferenceSession(file, options, ['CPUExecutionProvider'])
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f'{file}: damaged, or not an ONNX model') from error
        described = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, '{}')
        self.metadata: dict[str, Any] = json.loads(described)
        if self.metadata.get('kind') != kind:
            raise InputError(f'{file}: not a {kind} model made by `ctx-perception train`')
        if self.metadata['format'] > FORMAT_VERSION:
            raise InputError(
                f'{file}: made by a newer release of ctx_perception; upgrade to use it'
            )

    def __call__(self, rgb: np.ndarray, geometry: np.ndarray) -> np.ndarray:
        """Map (height, width, 3) uint8 and (channels, ...) float32 to (channels, rows, columns)."""
        output: np.ndarray = self._session.run(
            None, {'rgb': rgb[None], 'geometry': geometry[None]}
        )[0]
        return output[0]

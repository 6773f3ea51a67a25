"""Field model files: plain arrays in a zip, described in docs/formats.md."""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ctx_perception.errors import InputError
from ctx_perception.glass.field.joint import Joint
from ctx_perception.glass.field.method import Method
from ctx_perception.glass.field.transfer import Scenes, Transfer
from ctx_perception.io.files import write_whole
from ctx_perception.learning.kernel_machine import KernelMachine
from ctx_perception.learning.manifold import Manifold

FORMAT_VERSION = 1
METHODS: dict[str, type[Method]] = {'transfer': Transfer, 'joint': Joint}
_PARTS: dict[str, Any] = {part.__name__: part for part in (KernelMachine, Manifold, Scenes)}
_LARGEST = 256 * 2**20  # bytes, unpacked


class FieldModel(NamedTuple):
    """A trained field, and the evidence that it takes: `classic` or `network`."""

    method: Method
    evidence: str

    def save(self, path: Path) -> None:
        """Write the file, whole or not at all."""
        parts = self.method.parts
        described = {
            'format': FORMAT_VERSION,
            'method': self.method.name,
            'evidence': self.evidence,
            'weights': self.method.weights,
            'parts': {name: type(part).__name__ for name, part in parts.items()},
        }
        arrays = {
            f'{name}.{key}': value
            for name, part in parts.items()
            for key, value in part._asdict().items()
        }
        packed = io.BytesIO()
        np.savez_compressed(packed, description=json.dumps(described), **arrays)
        write_whole(path, packed.getbuffer())

    @classmethod
    def load(cls, path: Path) -> 'FieldModel':
        """Read a file. It holds no code, and none is run."""
        try:
            with np.load(path, allow_pickle=False) as stored:
                if sum(entry.file_size for entry in stored.zip.infolist()) > _LARGEST:
                    raise InputError(f'{path}: would unpack to more than 256 MiB')
                described = json.loads(str(stored['description']))
                if described['format'] > FORMAT_VERSION:
                    raise InputError(
                        f'{path}: made by a newer release of ctx_perception; upgrade to use it'
                    )
                parts = {
                    name: _PARTS[kind](*(stored[f'{name}.{key}'] for key in _PARTS[kind]._fields))
                    for name, kind in described['parts'].items()
                }
            return cls(
                METHODS[described['method']](parts, tuple(described['weights'])),
                described['evidence'],
            )
        except (
            zipfile.BadZipFile,
            zlib.error,
            KeyError,
            ValueError,
            TypeError,
            OSError,
            EOFError,
        ) as error:
            raise InputError(f'{path}: damaged, or not a glass model') from error

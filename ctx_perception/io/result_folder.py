"""The result folder: a file for each frame and layer. docs/formats.md describes it."""

import csv
import hashlib
import io
import json
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ctx_perception.errors import InputError
from ctx_perception.frame import Frame, to_millimetres
from ctx_perception.geometry.boxes import Box3D
from ctx_perception.io import rle
from ctx_perception.io.clouds import write_cloud
from ctx_perception.io.files import PARTIAL_PREFIX, read_json, write_whole
from ctx_perception.io.pictures import write_picture
from ctx_perception.io.result_bag import STORAGE_FILE
from ctx_perception.results import Detection, Mask, Plane, Region, Result, Scene

FORMAT_VERSION = 1
MOVIE, REPORT = 'overlay.mp4', 'report.html'
_MANIFEST, _INDEX = 'run.json', 'frames.csv'
_LAYERS = {
    'detections': ('detections/{}.json',),
    'glass': ('glass/{}.png', 'glass_objects/{}.json'),
    'depth': ('depth/{}.png', 'source/{}.png'),
    'scene': ('regions/{}.png', 'scene/{}.json'),
}
_OURS = (
    *(layer.partition('/')[0] for layers in _LAYERS.values() for layer in layers),
    *('clouds', _INDEX, MOVIE, REPORT, STORAGE_FILE, 'metadata.yaml', _MANIFEST),
)


class ResultFolder:
    """Writes results under `path`. `job` says what is being run, so that only it is resumed."""

    def __init__(
        self, path: Path, products: Collection[str], job: dict[str, Any], cloud: str = ''
    ) -> None:
        self.path = path
        self._products, self._cloud = products, cloud
        self._manifest = json.loads(json.dumps({'format': FORMAT_VERSION, **job}))
        self._stamps = io.StringIO()
        self._index = csv.writer(self._stamps, lineterminator='\n')
        self._index.writerow(['name', 'stamp'])

    def files(self) -> list[Path]:
        """The files and folders that a run may write or replace."""
        return [self.path / name for name in _OURS]

    def check(self, *, overwrite: bool, resume: bool) -> None:
        """Refuse a folder in which something would be lost. Changes nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f'{self.path} is a file, not a folder')
        if not any(map(Path.exists, self.files())):
            return
        if not (self.path / _MANIFEST).exists():
            taken = next(name for name in _OURS if (self.path / name).exists())
            raise InputError(
                f'{self.path} holds {taken}, which `run` did not write; choose another --out'
            )
        if not (overwrite or resume):
            raise InputError(f'{self.path} holds results; add --overwrite or --resume')
        if resume:
            self._check_same_job()

    def identify(self, first: Frame, *, resume: bool) -> None:
        """Note the input's first frame, since two recordings may have one name."""
        digest = hashlib.sha256(repr(first.stamp).encode() + first.rgb.tobytes())
        self._manifest['first_frame'] = digest.hexdigest()[:16]
        if resume and (self.path / _MANIFEST).exists():
            self._check_same_job()

    def _check_same_job(self) -> None:
        earlier = read_json(self.path / _MANIFEST)
        for name in (k for k, value in self._manifest.items() if earlier.get(k, value) != value):
            started = {
                'first_frame': 'another recording of this name',
                'bag': f'--format {"bag" if earlier[name] else "folder"}',
            }.get(name, f'{name} {earlier[name]}')
            raise InputError(
                f'{self.path} was started with {started}; repeat that to resume, or use --overwrite'
            )

    def begin(self, *, resume: bool) -> None:
        """Clear what an earlier run left: everything or, to resume, only half-written files."""
        (self.path / _INDEX).unlink(missing_ok=True)
        stale = [p for name in ('', *_OURS) for p in (self.path / name).glob(f'{PARTIAL_PREFIX}*')]
        for path in stale + [self.path / name for name in _OURS[:-1] if not resume]:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        write_whole(self.path / _MANIFEST, json.dumps(self._manifest, indent=1).encode())

    def has(self, name: str) -> bool:
        """Whether all of a frame's files are there."""
        layers = [layer for product in self._products for layer in _LAYERS[product]]
        layers += [f'clouds/{{}}.{self._cloud}'] if self._cloud else []
        return all((self.path / layer.format(name)).exists() for layer in layers)

    def is_complete(self, frames: int, whole_files: Collection[str]) -> bool:
        """Whether a run of that many frames came to its end, and all that it wrote is there."""
        if not all((self.path / name).exists() for name in (_INDEX, *whole_files)):
            return False
        with (self.path / _INDEX).open(errors='surrogateescape', newline='') as file:
            names = [row[0] for row in csv.reader(file) if row][1:]
        return len(names) == frames and all(map(self.has, names))

    def written(self, product: str, name: str) -> Any:
        """The JSON that was written for a frame; None if `product` is not among the products."""
        return (
            read_json(self.path / product / f'{name}.json') if product in self._products else None
        )

    def write(self, result: Result) -> None:
        """Write one frame's files."""
        name, size = result.frame.name, result.frame.camera.size
        if result.detections is not None:
            self._json(f'detections/{name}.json', [_detection(d, size) for d in result.detections])
        if result.glass and 'glass' in self._products:
            write_picture(self.path / 'glass' / f'{name}.png', result.glass.mask)
            self._json(f'glass_objects/{name}.json', _glass_objects(result))
        if result.inpainted and 'depth' in self._products:
            write_picture(
                self.path / 'depth' / f'{name}.png', to_millimetres(result.inpainted.depth)
            )
            write_picture(self.path / 'source' / f'{name}.png', result.inpainted.source)
            if self._cloud:
                write_cloud(self.path / 'clouds' / f'{name}.{self._cloud}', result.inpainted.cloud)
        if result.scene:
            write_picture(self.path / 'regions' / f'{name}.png', result.scene.ids)
            self._json(f'scene/{name}.json', _scene(result.scene))

    def list_frame(self, frame: Frame) -> None:
        """Add a frame to the index."""
        # A spreadsheet would run a name that starts like a formula.
        name = f"'{frame.name}" if frame.name.lstrip().startswith(tuple('=+-@')) else frame.name
        self._index.writerow(
            [name, '' if frame.stamp is None else '{}.{:09d}'.format(*divmod(frame.stamp, 10**9))]
        )

    def finish(self) -> None:
        """Write the index, whose presence says that the run came to its end."""
        write_whole(self.path / _INDEX, self._stamps.getvalue().encode(errors='surrogateescape'))

    def _json(self, name: str, value: Any) -> None:
        write_whole(self.path / name, json.dumps(value, allow_nan=False).encode())


def _rounded(values: Any, digits: int) -> Any:
    return np.round(np.asarray(values, np.float64), digits).tolist()


def _mask(mask: Mask, size: tuple[int, int]) -> dict[str, Any]:
    return rle.encode(mask.pixels, (mask.x, mask.y), size)


def _box_3d(box: Box3D | None) -> dict[str, Any] | None:
    if box is None:
        return None
    parts = {'centre': box.centre, 'size': box.size, 'orientation': box.quaternion}
    return {name: _rounded(values, 5) for name, values in parts.items()}


def _detection(detection: Detection, size: tuple[int, int]) -> dict[str, Any]:
    return {
        'label': detection.label,
        'score': round(detection.score, 5),
        'box': _rounded(detection.box, 2),
        'visible_box': _rounded(detection.visible_box, 2),
        'mask': _mask(detection.mask, size),
        'visible_fraction': round(detection.visible_fraction, 3),
        'track': detection.track,
        'box_3d': _box_3d(detection.box_3d),
        'cut_by_frame': detection.cut_by_frame,
        'hidden_by': detection.hidden_by,
        'supported_by': detection.supported_by,
    }


def _scene(scene: Scene) -> dict[str, Any]:
    def plain(entry: Plane | Region) -> dict[str, Any]:
        values = entry._asdict().items()
        return {k: _rounded(v, 4) if isinstance(v, float | np.ndarray) else v for k, v in values}

    return {
        'up': _rounded(scene.up, 5),
        'axes': scene.axes.tolist(),  # in full, since a resumed run goes on from them
        'camera_height': scene.camera_height and round(scene.camera_height, 4),
        'planes': list(map(plain, scene.planes)),
        'regions': list(map(plain, scene.regions)),
    }


def _glass_objects(result: Result) -> list[dict[str, Any]]:
    placed = {o.instance.id: o for o in result.inpainted.objects} if result.inpainted else {}
    confidences = {number: round(found.confidence, 3) for number, found in placed.items()}
    return [
        {
            'id': instance.id,
            'kind': instance.kind,
            'score': round(instance.score, 5),
            'mask': _mask(instance.mask, result.frame.camera.size),
            'box_3d': _box_3d(placed[instance.id].box_3d) if instance.id in placed else None,
            'supported_by': instance.supported_by,
            'confidence': confidences.get(instance.id),
        }
        for instance in (result.glass.instances if result.glass else [])
    ]

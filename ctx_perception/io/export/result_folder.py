"""The result folder: a file for each frame and layer. docs/formats.md describes it."""

import csv
import hashlib
import io
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ctx_perception.errors import InputError
from ctx_perception.frame import Frame, to_millimetres
from ctx_perception.geometry.boxes import Box3D
from ctx_perception.geometry.shapes import Shape
from ctx_perception.io import world_file
from ctx_perception.io.decode.pictures import write_picture
from ctx_perception.io.export import rle
from ctx_perception.io.export.manifest import MANIFEST, locked_record, not_ours, read_manifest
from ctx_perception.io.export.media import write_cloud
from ctx_perception.io.export.result_bag import STORAGE_FILE
from ctx_perception.io.files import write_whole
from ctx_perception.results import Detection, Mask, Plane, Region, Result, Scene
from ctx_perception.settings import GlassSettings

FORMAT_VERSION = 1
MOVIE, REPORT, MAP, RERUN = 'overlay.mp4', 'report.html', 'map.svg', 'results.rrd'
_INDEX, _LAST_WORLD = 'frames.csv', 'world.json'
_LAYERS = {
    'detections': ('detections/{}.json',),
    'glass': ('glass/{}.png', 'glass_objects/{}.json'),
    'depth': ('depth/{}.png', 'source/{}.png'),
    'scene': ('regions/{}.png', 'scene/{}.json'),
    'world': ('world/{}.json',),
}
BAG_FILES = STORAGE_FILE, 'metadata.yaml'


def _frame_files(name: str, products: Collection[str], cloud: str = '') -> list[str]:
    layers = [layer.format(name) for product in products for layer in _LAYERS[product]]
    return layers + [f'clouds/{name}.{cloud}'] * bool(cloud)


class ResultFolder:
    """Writes results under `path`. `job` says what is being run, so that only it is resumed.

    `whole_files` are those that belong to no one frame.
    """

    def __init__(
        self,
        path: Path,
        products: Collection[str],
        job: dict[str, Any],
        cloud: str = '',
        whole_files: Collection[str] = (),
    ) -> None:
        self.path = path
        self._products, self._cloud, self._whole_files = products, cloud, [*whole_files, _INDEX]
        self._manifest = json.loads(json.dumps({'format': FORMAT_VERSION, **job}))
        self._stamps, self._last_name = io.StringIO(), ''
        self._index = csv.writer(self._stamps, lineterminator='\n')
        self._index.writerow(['name', 'stamp'])

    def check(self, *, overwrite: bool, resume: bool) -> dict[str, Any] | None:
        """Refuse a folder in which something would be lost, else give its manifest, if any."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f'{self.path} is a file, not a folder')
        earlier = read_manifest(self.path)
        if earlier is None:
            layers = _frame_files('', _LAYERS, self._cloud)
            for name in (*(layer.partition('/')[0] for layer in layers), *self._whole_files):
                if (self.path / name).exists():
                    raise not_ours(self.path, name)
        elif resume:
            self._check_same_job(earlier)
        elif not overwrite:
            raise InputError(f'{self.path} holds results; add --overwrite or --resume')
        return earlier

    def is_own_world(self, file: Path) -> bool:
        """Whether `file` is one of the worlds that a run into this folder replaces."""
        file, folder = file.resolve(), self.path.resolve()
        return file == folder / _LAST_WORLD or file.parent == folder / 'world'

    def identify(self, first: Frame, models: Iterable[Path]) -> None:
        """Note what may change under one name: the first frame, its calibration, and models."""
        if first.stamp is None:  # stills have no world
            self._products = [name for name in self._products if name != 'world']
            self._whole_files = [name for name in self._whole_files if name != MAP]
        self._whole_files += [_LAST_WORLD] * ('world' in self._products)
        pose = None if first.pose is None else first.pose.round(4).tolist()
        contents = {
            'first_frame': repr(first.stamp).encode() + first.rgb.tobytes(),
            'calibration': repr((first.camera, pose)).encode()
            + to_millimetres(first.depth).tobytes(),
            'models': b''.join(path.read_bytes() for path in models),
        }
        self._manifest |= {k: hashlib.sha256(data).hexdigest()[:16] for k, data in contents.items()}

    def conclude(self, summary: str, input_frames: int) -> None:
        """Note how the run ended. `input_frames` is the input's length, or 0 if most was lost."""
        self._manifest |= {'summary': summary, 'input_frames': input_frames}

    def _check_same_job(self, earlier: dict[str, Any]) -> None:
        if 'files' not in earlier and earlier.get('glass.min_score') == 0.85:
            earlier = earlier | {'glass.min_score': GlassSettings().min_score}  # its default then
        changed = [name for name, v in self._manifest.items() if earlier.get(name, v) != v]
        if changed:
            started = {
                'first_frame': 'another recording of this name',
                'calibration': 'another calibration, depth or pose',
                'models': 'another model file of this name',
                'bag': f'--format {"bag" if earlier["bag"] else "folder"}',
            }.get(changed[0], f'{changed[0]} {earlier[changed[0]]}')
            raise InputError(
                f'{self.path} was started with {started}; repeat that to resume, or use --overwrite'
            )

    @contextmanager
    def writing(self, *, overwrite: bool, resume: bool) -> Iterator[None]:
        """Lock the folder and clear what earlier runs wrote: to resume, only half-written files.

        The index is written last, so its presence says that the run came to its end.
        """
        with locked_record(self.path) as self._record:
            earlier = self.check(overwrite=overwrite, resume=resume)
            # Releases up to 0.3.0 listed frames, not files, and only once they had finished.
            self._unlisted = bool(earlier and 'files' not in earlier)
            if earlier:
                self._record.adopt(self._implied(earlier) if self._unlisted else earlier['files'])
            if not self._unlisted:
                self._record.check(self._whole_files)
            (self.path / _INDEX).unlink(missing_ok=True)
            self._record.remove(partial_only=resume)
            self._save()
            self._record.claim(self._whole_files)
            try:
                yield
                if _LAST_WORLD in self._whole_files:
                    (last,) = _frame_files(self._last_name, ['world'])
                    write_whole(self.path / _LAST_WORLD, (self.path / last).read_bytes())
                index = self._stamps.getvalue().encode(errors='surrogateescape')
                write_whole(self.path / _INDEX, index)
            finally:
                self._save()

    def _save(self) -> None:
        if self._unlisted and not (self.path / _INDEX).exists():
            write_whole(self.path / MANIFEST, json.dumps(self._manifest, indent=1).encode())
        else:
            self._record.save(self._manifest)

    def _implied(self, manifest: dict[str, Any]) -> list[str]:
        if manifest['bag']:
            return list(BAG_FILES)
        products = [product for product in _LAYERS if product in manifest['only']]
        return [file for name in self._indexed() for file in _frame_files(name, products)]

    def _indexed(self) -> list[str]:
        if not (self.path / _INDEX).exists():
            return []
        with (self.path / _INDEX).open(errors='surrogateescape', newline='') as file:
            names = [row[0] for row in csv.reader(file) if row][1:]
        return [name[1:] if name[:1] == "'" and _is_formula(name[1:]) else name for name in names]

    def has(self, name: str) -> bool:
        """Whether all of a frame's files are there."""
        files = _frame_files(name, self._products, self._cloud)
        return all((self.path / file).exists() for file in files)

    def is_complete(self, earlier: dict[str, Any], frames: int) -> bool:
        """Whether the `earlier` run ended on an input of that length, and its files are there."""
        if not all((self.path / name).exists() for name in self._whole_files):
            return False
        names = self._indexed()
        return earlier.get('input_frames', len(names)) == frames and all(map(self.has, names))

    def write(self, result: Result) -> None:
        """Write one frame's files."""
        name, size = result.frame.name, result.frame.camera.size
        if result.detections is not None and 'detections' in self._products:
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
        if result.scene and 'scene' in self._products:
            write_picture(self.path / 'regions' / f'{name}.png', result.scene.ids)
            self._json(f'scene/{name}.json', _scene(result.scene))
        if result.world:
            self._json(f'world/{name}.json', world_file.to_json(result.world))

    def list_frame(self, frame: Frame) -> None:
        """Add a frame to the index, and its files to the record."""
        files = _frame_files(frame.name, self._products, self._cloud)
        if not self._unlisted:
            self._record.check(files)
        self._record.claim(files)
        self._last_name = frame.name
        name = f"'{frame.name}" if _is_formula(frame.name) else frame.name
        self._index.writerow(
            [name, '' if frame.stamp is None else '{}.{:09d}'.format(*divmod(frame.stamp, 10**9))]
        )

    def _json(self, name: str, value: Any) -> None:
        write_whole(self.path / name, json.dumps(value, allow_nan=False).encode())


def _is_formula(name: str) -> bool:
    """Whether a spreadsheet would run it."""
    return name.lstrip().startswith(tuple('=+-@'))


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
        'behind_glass': detection.behind_glass,
        'hidden_by': detection.hidden_by,
        'supported_by': detection.supported_by,
    }


def _scene(scene: Scene) -> dict[str, Any]:
    def plain(entry: Plane | Region) -> dict[str, Any]:
        values = entry._asdict().items()
        return {k: _rounded(v, 4) if isinstance(v, float | np.ndarray) else v for k, v in values}

    return {
        'up': _rounded(scene.up, 5),
        'axes': scene.axes.tolist(),
        'camera_height': scene.camera_height and round(scene.camera_height, 4),
        'planes': list(map(plain, scene.planes)),
        'regions': list(map(plain, scene.regions)),
    }


def _shape(shape: Shape | None) -> dict[str, Any] | None:
    if shape is None:
        return None
    return {
        'kind': shape.kind,
        'box': _box_3d(shape.box),
        'radii': shape.radii.round(4).tolist(),
        'open': shape.open,
        'lying': shape.lying,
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
            'track': instance.track,
            'confidence': confidences.get(instance.id),
            'label': instance.label or None,
            'shape': _shape(placed[instance.id].shape) if instance.id in placed else None,
        }
        for instance in (result.glass.instances if result.glass else [])
    ]

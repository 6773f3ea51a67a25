"""The world's stage: takes in one frame's results, and gives them back with lasting ids."""

import itertools
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctx_perception.errors import InputError
from ctx_perception.frame import RESTART_NS
from ctx_perception.geometry.boxes import Box3D
from ctx_perception.geometry.prepared import PreparedFrame
from ctx_perception.io.world_file import load_world
from ctx_perception.results import (
    ESTIMATED_FRAME,
    Detection,
    GlassObject,
    Mask,
    Result,
    Scene,
    World,
)
from ctx_perception.settings import WorldSettings
from ctx_perception.world import boxes
from ctx_perception.world.alignment import normal_equations
from ctx_perception.world.fusion import finest_label, same_object, with_glass
from ctx_perception.world.objects import Objects, ObjectTrack, Observation
from ctx_perception.world.panes import PaneObservation, Panes, PaneTrack
from ctx_perception.world.poses import Localiser, Located
from ctx_perception.world.surfaces import (
    Surfaces,
    SurfaceTrack,
    find_supporters,
    forget_lost_supporters,
)
from ctx_perception.world.tracks import TrackTable, weighted_quantile
from ctx_perception.world.view import SharpnessCheck, View, transformed_box

_LONGEST_STEP = 0.2  # seconds of evidence that one frame can give
_SCENE_PERIOD = 0.25  # seconds between scenes that are taken in, and between votes on supporters
_DRIFT_SECONDS = 30.0  # before a jump in `map`, for which the pose is taken to have been wrong
_MOSTLY_VISIBLE = 0.75
_UNDISTURBED = 0.2  # the evidence of a vessel that leaves no hole in depth, as a shiny tile does
_log = logging.getLogger(__name__)


class WorldModel:
    """Remembers the objects, glass and surfaces that one camera has seen, in a fixed frame."""

    def __init__(self, settings: WorldSettings) -> None:
        self._limit, self._last_id = settings.max_objects, 0
        self._localiser, self._is_sharp = Localiser(), SharpnessCheck()
        self._time, self._scene_time, self._support_time = 0.0, -np.inf, -np.inf
        self._stamp, self._scene_stamp, self._quarters = 0, -1, 0
        self._ids_of_tracks: dict[int, tuple[int, float]] = {}  # with when each was last seen
        self._clear()
        if settings.file and Path(settings.file).expanduser().exists():
            self._restore(settings.file)
        elif settings.file:
            missing = Path(settings.file).expanduser().absolute()
            _log.warning('world.file: %s does not exist, so the world starts empty.', missing)

    def __call__(self, seen: PreparedFrame, result: Result) -> Result:
        """`result`, which is of `seen.frame`, with the world after it. A still has no world."""
        if seen.frame.stamp is None:
            return result
        step = self._advance(seen, int(seen.frame.stamp))
        located = self._localiser(seen, self._time)
        self._relocate(located)
        sharp = self._is_sharp(seen.frame.rgb, step)
        if located.pose is not None:
            view = View(seen.frame, located.pose, self._time, min(step, _LONGEST_STEP), sharp)
            result = self._take_in(result, view)
            self._take_in_scene(result.scene, view)
        elif result.detections:
            result = replace(result, detections=[self._named(d, None) for d in result.detections])
        self._expire()
        return replace(result, world=self._snapshot(seen, located))

    def _clear(self) -> None:
        self._objects = Objects(self._limit, self._new_id)
        self._panes = Panes(self._limit, self._new_id)
        self._surfaces = Surfaces(self._limit, self._new_id)

    def _new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _restore(self, file: str) -> None:
        world = load_world(file)
        if world.frame == ESTIMATED_FRAME:
            raise InputError(f'{file}: it was mapped without poses, so it cannot be placed again')
        if max(len(world.objects), len(world.surfaces)) > self._limit:
            raise InputError(f'{file}: it holds more than world.max_objects, {self._limit}')
        self._localiser = Localiser(world.frame)
        for thing in world.objects:
            if thing.glass in ('pane', 'mirror'):
                self._panes.put(PaneTrack.restored(thing))
            elif thing.label != 'person':
                self._objects.put(ObjectTrack.restored(thing))
        for surface in world.surfaces:
            self._surfaces.put(SurfaceTrack.restored(surface))
        forget_lost_supporters(self._objects, self._surfaces)
        self._last_id = max([0, *(o.id for o in world.objects), *(s.id for s in world.surfaces)])
        counts = len(self._objects.entries), len(self._panes.entries), len(self._surfaces.entries)
        _log.info('Loaded %s (objects: %d, panes: %d, surfaces: %d).', file, *counts)
        if world.frame == 'odom':
            _log.warning('It is in odom, so it fits only until odometry restarts. See world.frame.')

    def _advance(self, seen: PreparedFrame, stamp: int) -> float:
        """Follow the clock, and give the seconds since the last frame."""
        # A slow node may see a short bag's loop as only a small step back.
        slack = RESTART_NS if seen.frame.pose is None else 0
        if stamp < self._stamp - slack or seen.turn.quarters != self._quarters:
            self._localiser.restart()
        step = (stamp - self._stamp) / 1e9 if stamp > self._stamp and self._time else 1 / 30
        self._stamp, self._time, self._quarters = stamp, self._time + step, seen.turn.quarters
        return step

    def _relocate(self, located: Located) -> None:
        """Move what is remembered along with a frame that has jumped.

        A jump in `map` corrects recent drift, so what was seen before that stays where it is.
        """
        if located.restarted:
            self._clear()
        if located.correction is None:
            return
        since = self._time - _DRIFT_SECONDS if self._localiser.frame == 'map' else -np.inf
        tables: tuple[TrackTable, ...] = self._objects, self._panes, self._surfaces
        for table in tables:
            for track in (track for track in table if track.time > since):
                track.move(located.correction)
                table.put(track)

    def _take_in(self, result: Result, view: View) -> Result:
        glass = result.inpainted.objects if result.inpainted else []
        panes = {
            g.instance.id: PaneObservation(
                g.instance, transformed_box(view.pose, g.box_3d), g.confidence
            )
            for g in glass
            if g.instance.kind != 'vessel'
        }
        vessels = {g.instance.id: _of_vessel(g, view) for g in glass if g.instance.kind == 'vessel'}
        detections = result.detections or []
        found = [_of_detection(d, glass, vessels, view) for d in detections]
        self._objects.update(list(dict.fromkeys([*vessels.values(), *filter(None, found)])), view)
        self._panes.update(list(panes.values()), view)
        if detections:
            named = [self._named(d, o, view) for d, o in zip(detections, found, strict=True)]
            result = replace(result, detections=named)
        tracked = [self._tracked(g, (vessels | panes)[g.instance.id], view) for g in glass]
        return with_glass(result, tracked) if tracked else result

    def _named(
        self, found: Detection, seen: Observation | None, view: View | None = None
    ) -> Detection:
        """With the world's id. Where there is no position, that follows the track in the image."""
        if seen and seen.track and view:
            number = seen.track.id
            found = replace(found, box_3d=self._steadied(seen, view) or found.box_3d)
        else:
            number = self._ids_of_tracks.get(found.track or 0, (0, 0))[0] or self._new_id()
        if found.track:
            self._ids_of_tracks[found.track] = number, self._time
        return replace(found, track=number)

    def _tracked(
        self, glass: GlassObject, seen: Observation | PaneObservation, view: View
    ) -> GlassObject:
        instance = replace(glass.instance, track=seen.track.id if seen.track else None)
        return glass._replace(instance=instance, box_3d=self._steadied(seen, view) or glass.box_3d)

    def _steadied(self, seen: Observation | PaneObservation, view: View) -> Box3D | None:
        """The remembered box in the optical frame, unless the thing seems to be on the move."""
        if not seen.track or (isinstance(seen, Observation) and seen.track.shifts):
            return None
        entry = self._objects.entries.get(seen.track.id) or self._panes.entries.get(seen.track.id)
        return transformed_box(view.inverse, entry.box_3d) if entry else None

    def _take_in_scene(self, scene: Scene | None, view: View) -> None:
        due = scene and scene.stamp != self._scene_stamp  # it is carried from frame to frame
        if scene and due and view.time - self._scene_time >= _SCENE_PERIOD:
            self._scene_stamp, self._scene_time = int(scene.stamp or 0), view.time
            self._surfaces.update(scene.planes, view)
        if view.time - self._support_time >= _SCENE_PERIOD:
            find_supporters(self._objects, self._surfaces, self._support_time)
            self._support_time = view.time

    def _expire(self) -> None:
        self._objects.expire(self._time)
        if self._objects.withdrawn or self._surfaces.withdrawn:
            forget_lost_supporters(self._objects, self._surfaces)
        tracks = self._ids_of_tracks.items()
        self._ids_of_tracks = {key: value for key, value in tracks if self._time - value[1] < 2}

    def _snapshot(self, seen: PreparedFrame, located: Located) -> World:
        pose = None if located.pose is None else located.pose.copy()
        if pose is not None and seen.turn.quarters:
            pose[:3, :3] = seen.turn.back.vectors(pose[:3, :3])
        objects = [*self._objects.entries.values(), *self._panes.entries.values()]
        surfaces = list(self._surfaces.entries.values())
        return World(self._localiser.frame, self._stamp, pose, located.source, objects, surfaces)


def _at_border(mask: Mask, view: View) -> bool:
    (rows, columns), (width, height) = mask.window, view.frame.camera.size
    margins = rows.start, columns.start, height - rows.stop, width - columns.stop
    return bool(min(margins) < 0.01 * width)


def _of_vessel(glass: GlassObject, view: View) -> Observation:
    instance, row = glass.instance, boxes.to_row(transformed_box(view.pose, glass.box_3d))
    partial = _at_border(instance.mask, view)
    label = 'vessel' if instance.label in ('', 'other') else instance.label
    holes = np.isnan(view.frame.depth[instance.mask.window][instance.mask.pixels]).mean()
    evidence = 1.0 if holes > 0.01 else _UNDISTURBED
    return Observation(label, instance.score, row, glass.confidence, partial, True, evidence)


def _of_detection(
    found: Detection, glass: list[GlassObject], vessels: dict[int, Observation], view: View
) -> Observation | None:
    """A detection of a vessel that the glass product sees too only helps to name it."""
    for instance in (g.instance for g in glass if g.instance.id in vessels):
        if same_object(found.mask, instance.mask):
            vessels[instance.id].label = finest_label(found, instance)
            return vessels[instance.id]
    if found.box_3d is None:
        return None
    row = boxes.to_row(transformed_box(view.pose, found.box_3d))
    partial = found.cut_by_frame or found.visible_fraction < _MOSTLY_VISIBLE
    return Observation(found.label, found.score, row, found.score, partial, glass=False)


def warm_up() -> None:
    """Compile or load the world's kernels."""
    rows, point = np.ones((2, 7)), np.zeros(3)
    normal_equations(np.zeros((1, 4), 'f4'), np.zeros((1, 1, 6), 'f4'), np.eye(3), np.eye(4), point)
    boxes.distances(rows[0], False, 1.0, point, rows)
    boxes.has_shifted(rows[0], point, boxes.fuse(rows, np.ones((2, 2)), 0.5))
    boxes.offset_in(rows[0], point)
    weighted_quantile(point, point, 0.5)
    Objects(1, itertools.count().__next__).near(point, 1.0)

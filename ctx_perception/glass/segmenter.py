"""From a frame to its glass."""

from ctx_perception.frame import Frame
from ctx_perception.glass.evidence import network_evidence
from ctx_perception.glass.instances import find_instances
from ctx_perception.network import Network
from ctx_perception.results import Glass
from ctx_perception.settings import GlassSettings


class GlassSegmenter:
    """Evidence, then instances."""

    def __init__(self, settings: GlassSettings, threads: int) -> None:
        self._settings = settings
        self._network = Network('glass', settings.model, threads)

    def __call__(self, frame: Frame) -> Glass:
        """The glass in `frame`."""
        evidence = network_evidence(self._network, frame)
        instances = find_instances(evidence, frame, self._settings.min_score)
        return Glass(instances, evidence.glass, frame.camera.size)

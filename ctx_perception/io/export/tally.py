"""What a run found, in a line."""

from collections import Counter

from ctx_perception.results import Result, World


def labels_in(result: Result) -> Counter[str]:
    """How many of each class, and of each kind of glass, one frame shows."""
    found = Counter(detection.label for detection in result.detections or ())
    found.update(f'glass {i.kind}' for i in (result.glass.instances if result.glass else ()))
    return found


class Tally:
    """Counts the frames in which each class shows."""

    def __init__(self) -> None:
        self._frames = Counter[str]()
        self._world: World | None = None

    def add(self, result: Result) -> None:
        """Take in one frame."""
        self._frames.update(labels_in(result).keys())
        self._world = result.world

    def __str__(self) -> str:
        if self._world:
            return f'The world holds: {_listed(Counter(o.label for o in self._world.objects))}'
        return f'Frames that show each class: {_listed(self._frames)}'


def _listed(counts: Counter[str]) -> str:
    return ', '.join(f'{label} {count}' for label, count in counts.most_common()) or 'nothing'

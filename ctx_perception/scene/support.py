"""The energy of support: the two classifiers' terms and the slides' four priors."""

from typing import Any, NamedTuple

import numpy as np

from ctx_perception.learning.trees import Trees
from ctx_perception.scene import program
from ctx_perception.scene.evidence import FLOOR
from ctx_perception.scene.relations import BELOW, HIDDEN, Candidates

_OPTIONS = 3  # for each region, beside a hidden supporter
_DEAREST = 3.5  # a way or a class that costs this much more than the best is not offered
_CLASS_WEIGHT = 3.0  # the network sees far more than the priors do
_TRANSITION_WEIGHT = 0.25
_CONSISTENCY = 2.0  # for each square metre of the gap
_GLOBAL_GROUND = 0.7  # for each region that lies lower than a floor
_LOWER = 0.25  # metres


class SupportModel(NamedTuple):
    """The support classifier, `relations.candidates`' habits, and `program`'s transition costs."""

    classifier: Trees
    habits: np.ndarray
    transitions: np.ndarray

    def stored(self) -> dict[str, Any]:
        """As JSON values."""
        tables = {name: getattr(self, name).round(4).tolist() for name in self._fields[1:]}
        return {'classifier': self.classifier.stored(), **tables}

    @classmethod
    def load(cls, stored: dict[str, Any]) -> 'SupportModel':
        """The inverse of `stored`."""
        return cls(
            Trees.load(stored['classifier']), *(np.array(stored[n]) for n in cls._fields[1:])
        )


def infer_support(
    found: Candidates, structure: np.ndarray, model: SupportModel
) -> list[program.Way]:
    """Each region's class and supporter. `structure` is (regions, 4) probabilities."""
    costs = (
        np.logaddexp(0, -model.classifier(found.features))
        + _CONSISTENCY * np.minimum(found.gaps, 1) ** 2
    )
    options: list[list[tuple[int, int, int, float]]] = [[] for _ in structure]
    order = np.argsort(costs, kind='stable')
    for option in zip(*(values[order].tolist() for values in (*found[:3], costs)), strict=True):
        own = options[option[0]]
        wanted = not own or (len(own) < _OPTIONS and option[3] < own[0][3] + _DEAREST)
        if wanted or option[1:3] == (HIDDEN, BELOW):  # that one keeps the program feasible
            own.append(option)
    # The classifier's doubt about a region's support is no reason to call it floor.
    relative = [(*option[:3], option[3] - own[0][3]) for own in options for option in own]
    ways = program.ways_from(
        _class_costs(structure, found.bounds), relative, _TRANSITION_WEIGHT * model.transitions
    )
    return program.solve(ways, len(structure))


def _class_costs(structure: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    costs, bottoms = -_CLASS_WEIGHT * np.log(structure + 1e-6), bounds[:, 0, 2]
    costs[:, FLOOR] += _GLOBAL_GROUND * np.minimum(
        (bottoms[:, None] > bounds[:, 1, 2] + _LOWER).sum(1), 5
    )
    return np.where(costs < costs.min(1, keepdims=True) + _DEAREST, costs, np.inf)

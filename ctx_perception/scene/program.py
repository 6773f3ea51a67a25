"""Structure classes and supporters together, by the slides' linear program.

Beside the slides' constraints, it ties each `w` to its supporter's class and forbids cycles.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from ctx_perception.scene.evidence import FLOOR
from ctx_perception.scene.relations import BELOW, HIDDEN

GROUND = -2  # in place of a supporter: what the floor rests on
_MOST_BRANCHES = 200


class Way(NamedTuple):
    """One of the program's `w`: a region of a class, on a supporter of a class, at a cost."""

    region: int
    structure: int
    supporter: int
    supporter_structure: int
    kind: int
    cost: float


def ways_from(
    class_costs: np.ndarray, options: list[tuple[int, int, int, float]], transitions: np.ndarray
) -> list[Way]:
    """Every way that has a finite cost.

    `class_costs` is (regions, 4). An option is a region, its supporter, the kind and a cost.
    `transitions` is (4, 5, 2): the cost of a class on a class, or last on something hidden.
    """
    allowed = [np.flatnonzero(np.isfinite(row)).tolist() for row in class_costs]
    costs, table = class_costs.tolist(), transitions.tolist()
    ways = [
        Way(i, FLOOR, GROUND, -1, BELOW, costs[i][FLOOR])
        for i, own in enumerate(allowed)
        if FLOOR in own
    ]
    return ways + [
        Way(region, u, supporter, v, kind, cost + costs[region][u] + table[u][v][kind])
        for region, supporter, kind, cost in options
        for u in allowed[region]
        for v in ([-1] if supporter == HIDDEN else allowed[supporter])
        if u != FLOOR
    ]


def solve(ways: list[Way], regions: int) -> list[Way]:
    """The cheapest consistent way for each region. Branching rounds what the relaxation leaves."""
    rows, cycles = _constraints(ways, regions), _mutual(ways)
    costs = np.array([way.cost for way in ways])
    while True:
        limits = _limits(
            rows + [(dict.fromkeys(ties, 1), -np.inf, most) for ties, most in cycles], len(ways)
        )
        values = milp(costs, constraints=limits, bounds=Bounds(0, 1)).x
        if (abs(values - values.round()) > 1e-6).any():
            options = {'node_limit': _MOST_BRANCHES, 'mip_rel_gap': 0}
            values = milp(
                costs, constraints=limits, bounds=Bounds(0, 1), integrality=1, options=options
            ).x
        chosen = sorted(ways[k] for k in np.flatnonzero(values > 0.5))
        if not (ring := _cycle([way.supporter for way in chosen])):
            return chosen
        ties = [k for k, way in enumerate(ways) if way.region in ring and way.supporter in ring]
        cycles.append((ties, len(ring) - 1))


_Row = tuple[dict[int, int], float, float]


def _constraints(ways: list[Way], regions: int) -> list[_Row]:
    """A region has one way, and rests on a supporter as of a class only if that has the class."""
    of_region: list[list[int]] = [[] for _ in range(regions)]
    of_class, resting = defaultdict(list), defaultdict(list)
    for k, way in enumerate(ways):
        of_region[way.region].append(k)
        of_class[way.region, way.structure].append(k)
        if way.supporter >= 0:
            resting[way.region, way.supporter, way.supporter_structure].append(k)
    rows: list[_Row] = [(dict.fromkeys(own, 1), 1, 1) for own in of_region]
    for (_, supporter, structure), users in resting.items():
        if len(of_class[supporter, structure]) < len(of_region[supporter]):
            terms = dict.fromkeys(users, 1) | dict.fromkeys(of_class[supporter, structure], -1)
            rows.append((terms, -np.inf, 0))
    return rows


def _mutual(ways: list[Way]) -> list[tuple[list[int], int]]:
    between = defaultdict(list)
    for k, way in enumerate(ways):
        between[way.region, way.supporter].append(k)
    return [
        (ties + between[b, a], 1) for (a, b), ties in between.items() if a < b and (b, a) in between
    ]


def _limits(rows: list[_Row], count: int) -> LinearConstraint:
    terms, low, high = zip(*rows, strict=True)
    ends = np.cumsum([0, *map(len, terms)])
    values, columns = [v for row in terms for v in row.values()], [k for row in terms for k in row]
    return LinearConstraint(
        sparse.csr_matrix((values, columns, ends), (len(rows), count)), low, high
    )


def _cycle(supporters: list[int]) -> set[int]:
    """The regions of some cycle of support; empty if there is none."""
    for region in range(len(supporters)):
        path = []
        while region >= 0 and region not in path:
            path.append(region)
            region = supporters[region]
        if region >= 0:
            return set(path[path.index(region) :])
    return set()

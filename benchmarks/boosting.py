"""MDBoost's three forms beside AdaBoost and label spreading, by the thesis's section 6.3.1.

Usage: python benchmarks/boosting.py RAETSCH_FOLDER [SPLITS]
"""

import resource
import sys
import time
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import AdaBoostClassifier
from sklearn.semi_supervised import LabelSpreading
from threadpoolctl import threadpool_limits

from ctx_perception.learning.mdboost import UNLABELLED, MDBoost

TOTALS = (2, 5, 10, 20, 40, 70, 100, 150)
SMOOTHNESS = (0.01, 0.1, 1, 10)
ROUNDS = 1000
Table = tuple[np.ndarray, np.ndarray]


def split(
    rows: np.ndarray, labels: np.ndarray, shares: tuple[float, ...], seed: int
) -> list[Table]:
    """Training, validation and test parts."""
    order = np.random.default_rng(seed).permutation(len(rows))
    parts = np.split(order, (np.cumsum(shares) * len(rows)).astype(int))
    return [(rows[part], labels[part]) for part in parts]


def chosen(models: list, train: Table, validation: Table, test: Table) -> tuple[float, float]:
    """Test error in percent, and seconds to fit, of the model that validates best."""
    tried = []
    for model in models:
        start = time.process_time()
        model.fit(*train)
        seconds = time.process_time() - start
        tried.append((-model.score(*validation), len(tried), seconds))
    _, index, seconds = min(tried)
    return 100 * (1 - models[index].score(*test)), seconds


def adaboost(train: Table, validation: Table, test: Table) -> tuple[float, float]:
    """The same, with the number of rounds chosen by validation and only those timed."""
    labelled = train[1] != UNLABELLED
    start = time.process_time()
    model = AdaBoostClassifier(n_estimators=ROUNDS).fit(train[0][labelled], train[1][labelled])
    seconds = (time.process_time() - start) / len(model.estimators_)
    best = int(
        np.argmax([np.mean(p == validation[1]) for p in model.staged_predict(validation[0])])
    )
    guess = next(p for i, p in enumerate(model.staged_predict(test[0])) if i == best)
    return 100 * np.mean(guess != test[1]), seconds * (best + 1)


def trial(train: Table, *held: Table) -> dict[str, tuple[float, float]]:
    """Every method on one split, with all labels and with a tenth of them."""
    firsts = [np.flatnonzero(train[1] == label)[0] for label in (0, 1)]
    kept = np.union1d(np.arange(len(train[1]) // 10), firsts)
    few = train[0], np.full_like(train[1], UNLABELLED)
    few[1][kept] = train[1][kept]
    figures = {}
    for share, table in (('', train), ('10% ', few)):
        figures[f'{share}AdaBoost'] = adaboost(table, *held)
        for name, graph in (('MDBoost', None), ('Laplacian', 'dense')):
            figures[share + name] = chosen([MDBoost(d, graph=graph) for d in TOTALS], table, *held)
    semi = [MDBoost(d, graph='knn', smoothness=c) for d in TOTALS[::2] for c in SMOOTHNESS]
    figures['10% semi-supervised'] = chosen(semi, few, *held)
    variance = train[0].var(0).sum()
    spreading = [LabelSpreading(gamma=g / variance) for g in (1, 3, 10, 30, 100)]
    figures['10% label spreading'] = chosen(spreading, few, *held)
    return figures


def many_rows() -> None:
    """The size of the thesis's superpixel task: 65,000 rows, a tenth of them labelled."""
    rows, labels = make_classification(65_000, 40, n_informative=10, random_state=0)
    start, few = time.process_time(), np.where(np.arange(len(rows)) < 6500, labels, UNLABELLED)
    MDBoost(graph='knn', smoothness=0.1).fit(rows, few)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f'65,000 rows of 40 features: {time.process_time() - start:.1f} s, {peak:.0f} MB')


def main(folder: Path, splits: int = 10) -> None:
    """Print a table of errors, and one of seconds."""
    warnings.simplefilter('ignore')
    MDBoost().fit(np.eye(2), [0, 1]).predict(np.eye(2))
    many_rows()
    results: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for file in sorted(folder.glob('*.npz')):
        rows, labels = np.load(file)['x'].astype(float), (np.load(file)['y'].ravel() > 0) * 1
        rows = 20 * (rows - rows.min(0)) / np.maximum(np.ptp(rows, axis=0), 1e-9) - 10
        shares = (0.1, 0.3) if file.stem == 'waveform' else (0.6, 0.2)
        for seed in range(splits):
            for method, figures in trial(*split(rows, labels, shares, seed)).items():
                results[file.stem][method].append(figures)
        if len(results) == 1:
            print('| Test error, % |', ' | '.join(results[file.stem]), '|')
        errors = np.array(list(results[file.stem].values()))[..., 0]
        cells = (f'{e.mean():.1f} ± {e.std():.1f}' for e in errors)
        print(f'| {file.stem} |', ' | '.join(cells), '|', flush=True)
    means = np.array([list(table.values()) for table in results.values()]).mean((0, 2))
    print('| mean |', ' | '.join(f'{error:.1f}' for error, _ in means), '|')
    print('| mean ms to fit |', ' | '.join(f'{1e3 * seconds:.0f}' for _, seconds in means), '|')


if __name__ == '__main__':
    with threadpool_limits(1):
        main(Path(sys.argv[1]), *map(int, sys.argv[2:]))

"""An XGBoost model that orders a workload's candidates by speed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tvm_ext.tuning.spaces.candidates import Features

_MOST_ROWS = 3000
_ROUNDS = 30
_PARAMETERS = {
    "objective": "rank:pairwise",
    "lambdarank_pair_method": "mean",
    "lambdarank_num_pair_per_sample": 6,
    "tree_method": "exact",
    "max_depth": 5,
    "eta": 0.3,
    # A search starts with a handful of trials, and the defaults would learn nothing from those.
    "min_child_weight": 0,
    "lambda": 0.1,
    "nthread": 1,
    "verbosity": 0,
}


class Lessons(NamedTuple):
    """The trials of one workload. One that failed has infinite cycles."""

    features: Features
    cycles: npt.NDArray[np.float64]


class Ranker:
    """Only trials of the same workload are compared, so workloads of any size can teach one model."""

    def __init__(self, groups: Sequence[Lessons], seed: int) -> None:
        import xgboost

        groups = [group for group in groups if len(set(group.cycles.tolist())) > 1]
        groups = [_thinned(group, max(_MOST_ROWS // len(groups), 16)) for group in groups]
        self._model = None
        if groups:
            data = xgboost.DMatrix(
                np.concatenate([group.features for group in groups]),
                label=np.concatenate([group.cycles.min() / group.cycles for group in groups]),
                group=[len(group.cycles) for group in groups],
                nthread=1,
            )
            self._model = xgboost.train(_PARAMETERS | {"seed": seed % 2**31}, data, _ROUNDS)

    def scores(self, features: Features) -> Features:
        """Higher is faster. All are equal until there has been something to learn."""
        if self._model is None:
            return np.zeros(len(features), np.float32)
        scores: Features = self._model.inplace_predict(features)
        return scores


def _thinned(group: Lessons, most: int) -> Lessons:
    """A spread from the fastest to the slowest, in an order that does not depend on when trials ended."""
    order = np.lexsort((*group.features.T, group.cycles))
    kept = order[np.linspace(0, len(order) - 1, min(most, len(order))).round().astype(int)]
    return Lessons(group.features[kept], group.cycles[kept])

"""Schedule many operations, lowering further candidates only where they may pay most.

Lowering takes most of a compilation, and the best tiling by estimate is nearly always within half a percent
of the best of four. Where it is not, it has missed its own estimate, so those operations are tried first.
"""

from collections.abc import Sequence

from tvm_ext.schedule.automatic import Scheduled, Scheduler

_LEAST_LOWERINGS, _LEAST_RETRIES, _MOST_CANDIDATES = 48, 8, 8


class Search:
    """An operation's best schedule so far, and the candidates that are left, with their estimates."""

    def __init__(self, scheduler: Scheduler) -> None:
        (first, _), *self.left = scheduler.shortlist(_MOST_CANDIDATES)
        self.scheduler, self.best = scheduler, scheduler.apply(first)
        self._trust = 1.0

    @property
    def promise(self) -> float:
        return self._trust * (self.best.cycles - self.left[0][1])

    def try_next(self) -> None:
        """If that gains nothing, the estimates are more likely all too low."""
        other = self.scheduler.apply(self.left.pop(0)[0])
        self._trust *= 1 if other.cycles < self.best.cycles else 0.5
        self.best = min(self.best, other, key=lambda it: it.cycles)


def improve(searches: Sequence[tuple[Search, int]]) -> list[Scheduled]:
    """The best schedule for each search, which comes with the number of layers that use it."""
    for _ in range(max(_LEAST_LOWERINGS - len(searches), _LEAST_RETRIES)):
        if promises := {it: uses * it.promise for it, uses in searches if it.left}:
            max(promises, key=promises.__getitem__).try_next()
    return [search.best for search, _ in searches]

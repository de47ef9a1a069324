"""The quality–diversity archive: the best form of each length and kind, and the choice of parents from it."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.length import TYPICAL_DIGITS
from eqdisc.symbolic.builtin.grammar import DIVIDES, INPUT_SHIFT
from eqdisc.symbolic.builtin.offspring import Children
from eqdisc.symbolic.fitting.compiled import LeastSquaresData
from eqdisc.symbolic.fitting.programs import Code
from eqdisc.symbolic.front import RIVAL_NATS

# In nats: the range of lengths that share a cell.
_CELL_WIDTH = 2.0
_MAX_RIVALS = 100
# The kinds that tell cells apart.
_KIND_MASK = (1 << INPUT_SHIFT) - 1 - DIVIDES
# Cells are found by their number modulo this prime.
_CELLS = 65_521
# In nats, for each pole among the rows, where it can chase single ones.
_POLE_NATS = 6.0
# In nats: how far a parent's score is blurred, and what counts against it for each e-fold of the edits that
# its kind has had, and of its own turns as a parent.
_BLUR, _CROWDING, _FATIGUE = 2.5, 2.0, 5.0
# A parent is judged as if by so many rows, drawn between these. Few favour short forms, and many close ones.
_TEMPERATURES = (6.0, 150.0)


@dataclass(eq=False, slots=True)
class Entry:
    """A fitted form.

    Attributes:
        count: Its free constants.
        length: −log of its prior.
        log_misfit: ½ log of its misfit, which levels off where a closer fit is worth no more.
        cost: Its negative log posterior, in nats.
        edits: How often its guided edits were tried.
    """

    code: Code
    key: int
    kinds: int
    count: int
    length: float
    misfit: float
    log_misfit: float
    cost: float
    edits: int = 0


class Archive:
    """The forms that were found under one model of the noise."""

    def __init__(self, data: LeastSquaresData, rng: np.random.Generator) -> None:
        self._data, self._rng = data, rng
        self._elites: list[Entry] = []
        self._slots, self._bars = np.full(_CELLS, -1), np.full(_CELLS, np.inf)
        # For each elite: its log misfit, length with typical digits, kind, edits, and turns as a parent.
        self._table = np.zeros((_CELLS, 5))
        self._rivals: dict[int, Entry] = {}
        self._rival_bar = math.inf
        self._edited: Counter[int] = Counter()
        self.best_cost = math.inf

    def __bool__(self) -> bool:
        return bool(self._elites)

    def offer(self, children: Children, allowed: Array) -> None:
        """Keep each allowed fit that is the best of its cell, or near the best of all."""
        data, forms, outcomes = self._data, children.forms, children.outcomes
        misfits, poles = outcomes["misfit"], outcomes["poles"]
        log_misfits = np.log(misfits + data.floor) / 2
        lengths = forms["length"] + poles * _POLE_NATS
        costs = data.sample_size * (log_misfits if data.noisy else misfits / 2) + outcomes["occam"] + lengths
        inputs = sum((forms["kinds"] >> INPUT_SHIFT + bit) & 1 for bit in range(len(data.columns) // 2))
        niches = (forms["kinds"] & _KIND_MASK) * 16 + inputs
        cells = (niches * 131 + (lengths / _CELL_WIDTH).astype(int)) % _CELLS
        best_cost = min(self.best_cost, costs[allowed & np.isfinite(costs)].min(initial=np.inf))
        self.best_cost, rival_bar = (
            best_cost,
            min(self._rival_bar, np.nextafter(best_cost + RIVAL_NATS, np.inf)),
        )
        promising = np.flatnonzero(allowed & (costs < np.maximum(self._bars[cells], rival_bar)))
        for index in promising[np.argsort(costs[promising], kind="stable")].tolist():
            cost, cell = float(costs[index]), cells[index]
            _, key, kinds, count, _ = forms[index].tolist()
            known = self._rivals.get(key)
            is_rival = cost < (min(known.cost - 0.05, rival_bar) if known else rival_bar)
            if not is_rival and cost >= self._bars[cell]:
                continue
            entry = Entry(
                children.code(index),
                key,
                kinds,
                count,
                lengths[index],
                misfits[index],
                log_misfits[index],
                cost,
            )
            if is_rival:
                self._rivals[key] = entry
                entry.edits = known.edits if known and cost > known.cost - 3 else 0
            if cost < self._bars[cell]:
                self._install(entry, cell, niches[index])
        if len(self._rivals) > 2 * _MAX_RIVALS:
            self._rivals = {rival.key: rival for rival in self.rivals()}
            self._rival_bar = self.rivals()[-1].cost if len(self._rivals) == _MAX_RIVALS else math.inf

    def _install(self, entry: Entry, cell: int, niche: int) -> None:
        if (slot := self._slots[cell]) < 0:
            slot = self._slots[cell] = len(self._elites)
            self._elites.append(entry)
        holder, self._elites[slot] = self._elites[slot], entry
        if holder.key == entry.key and entry.log_misfit > holder.log_misfit - 0.1:
            entry.edits = holder.edits
        self._bars[cell] = entry.cost - 0.1
        turns = self._table[slot, 4] * (holder.key == entry.key)
        self._table[slot] = (
            entry.log_misfit,
            entry.length + TYPICAL_DIGITS * entry.count,
            niche,
            entry.edits,
            turns,
        )

    @property
    def best(self) -> Entry:
        return min(self._rivals.values(), key=lambda entry: entry.cost)

    def rivals(self) -> list[Entry]:
        """Return the forms that are near the best, best first."""
        ranked = sorted(self._rivals.values(), key=lambda entry: entry.cost)[:_MAX_RIVALS]
        return [entry for entry in ranked if entry.cost <= self.best_cost + RIVAL_NATS]

    def _scores(self, count: int) -> Array:
        """Return each elite's cost as if from a random number of rows, blurred; shape (count, elites)."""
        log_misfits, lengths = self._table[: len(self._elites), :2].T
        low, high = _TEMPERATURES
        rows = low * (high / low) ** self._rng.random((count, 1))
        # Gumbel noise, from a pool, since drawing it would take most of the time.
        noise = self._rng.gumbel(size=len(lengths) + count)
        blur = np.lib.stride_tricks.sliding_window_view(noise, len(lengths))[:count]
        return rows * log_misfits + lengths - _BLUR * blur

    def parents(self, count: int) -> list[Code]:
        """Draw forms to mutate."""
        turns = self._table[: len(self._elites), 4]
        slots = (self._scores(count) + _FATIGUE * np.log1p(turns)).argmin(axis=1)
        np.add.at(turns, slots, 1)
        return [self._elites[slot].code for slot in slots]

    def next_to_edit(self, greedy: bool) -> Entry:
        """Return the best form if it is new and `greedy` is set, and else a promising one of a rare kind."""
        if not (entry := self.best).edits and greedy:
            entry.edits = 1
            return entry
        niches, edits = self._table[: len(self._elites), 2:4].T
        crowding = np.log1p([self._edited.get(niche, 0) for niche in niches.tolist()])
        slot = (self._scores(1)[0] + _CROWDING * crowding + 30.0 * edits).argmin()
        self._table[slot, 3] = self._elites[slot].edits = self._elites[slot].edits + 1
        self._edited[niches[slot]] += 1
        return self._elites[slot]

    def margin(self) -> float:
        """Return the nats by which the best form beats all those that are shorter and fit less well."""
        best = self.best
        simpler = (e.cost for e in self._elites if e.length < best.length and e.log_misfit > best.log_misfit)
        return min(simpler, default=math.inf) - best.cost

    def front(self) -> list[Entry]:
        """Return the Pareto front of length and fit, from its shortest form up to the best."""
        log_misfits, lengths = self._table[: len(self._elites), :2].T
        order, best = np.argsort(lengths, kind="stable"), self.best
        closest = np.minimum.accumulate(log_misfits[order])
        on_front = order[np.diff(closest, prepend=np.inf) < 0]
        return [self._elites[slot] for slot in on_front if log_misfits[slot] > best.log_misfit]

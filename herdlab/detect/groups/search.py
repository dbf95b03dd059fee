"""The default method: grow groups from screened pairs, and keep those that pass a scan test."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import lgamma, log
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from herdlab.core.array_types import FloatArray, IntArray
from herdlab.detect.groups.activity_test import MAX_QUORUM_COUNT, ActivityTest
from herdlab.detect.groups.camps import split_camps
from herdlab.detect.groups.cohorts import find_cohorts
from herdlab.detect.groups.footprint import Footprint
from herdlab.detect.groups.pair_screen import Pairs, screen_pairs
from herdlab.detect.groups.side_test import SideTest
from herdlab.detect.groups.spectral_seeds import find_spectral_seeds
from herdlab.detect.groups.trade_table import TradeTable

SIGNIFICANCE = 0.05
"""The level of the test of a group, and of a cohort."""
MEMBER_FALSE_DISCOVERY_RATE = 0.025
_WORKING_FALSE_DISCOVERY_RATE = 0.2
_MAX_EQUAL_LOADING_RATIO = 1.5
_STATISTIC_COUNT = 1 + 3 * MAX_QUORUM_COUNT
_MAX_ITERATIONS = 6
_MAX_CONSECUTIVE_FAILURES = 10
_MARKET_WIDE_SHARE = 2 / 3
_OPPOSITION_Z = 3.0
_MAX_CROSS_EVIDENCE_RATIO = 0.25
_CACHED_CANDIDATES = 64


class _Candidate(NamedTuple):
    members: IntArray
    evidence: FloatArray
    """-log(p) of every trader against the members other than itself."""
    loading_ratio: float
    has_opposition: bool


def find_validated_groups(table: TradeTable) -> list[IntArray]:
    """Return disjoint groups of trader indices."""
    if table.active_trader_count < 3:
        return []
    cohorts = find_cohorts(table, SIGNIFICANCE)
    pairs, spectral_seeds = screen_pairs(table), find_spectral_seeds(table)
    if not len(pairs.first) and not spectral_seeds:
        return cohorts
    search = _GroupSearch(table, pairs, cohorts)
    search.grow_seeds(_iter_pair_seeds(pairs, search.labels))
    search.grow_seeds(seed for seed in spectral_seeds if search.is_unassigned(seed))
    return search.list_groups()


class _GroupSearch:
    """A trader who is significant in several groups goes to the one with the most evidence."""

    def __init__(self, table: TradeTable, pairs: Pairs, cohorts: list[IntArray]) -> None:
        self._table, self._pairs, self._group_count = table, pairs, len(cohorts)
        self._activity_test, self._side_test = ActivityTest(table), SideTest(table)
        self._same_side_test = ActivityTest(table.split_by_side())
        self.labels = np.full(table.trader_count, -1)
        """Each trader's group, or -1."""
        self._best_evidence = np.zeros(table.trader_count)
        for label, cohort in enumerate(cohorts):
            self.labels[cohort], self._best_evidence[cohort] = label, np.inf
        self._evaluate = lru_cache(_CACHED_CANDIDATES)(self._compute_candidate)

    def is_unassigned(self, traders: IntArray) -> bool:
        """Whether at least half of `traders` are in no group."""
        return bool((self.labels[traders] < 0).mean() >= 0.5)

    def grow_seeds(self, seeds: Iterable[IntArray]) -> None:
        """Add the group that each seed grows into, until too many seeds in a row give none."""
        failure_count = 0
        for seed in seeds:
            group = self._grow_seed(seed)
            if group and self.is_unassigned(group.members):
                for part in self._iter_independent_parts(group):
                    self._assign_members(part)
                failure_count = 0
            elif (failure_count := failure_count + 1) == _MAX_CONSECUTIVE_FAILURES:
                return

    def list_groups(self) -> list[IntArray]:
        groups = (np.flatnonzero(self.labels == label) for label in range(self._group_count))
        return [camp for each in groups if len(each) > 1 for camp in split_camps(self._table, each)]

    def _assign_members(self, group: _Candidate) -> None:
        members = group.members[(group.evidence > self._best_evidence)[group.members]]
        self.labels[members] = self._group_count
        self._best_evidence[members] = group.evidence[members]
        self._group_count += 1

    def _iter_independent_parts(self, group: _Candidate) -> Iterator[_Candidate]:
        """Undo merges: each member of two unrelated groups is significant against their union."""
        halves = self._pairs.bisect(group.members)
        if min(map(len, halves)) > 1:
            first, second = (self._evaluate(half.tobytes(), False) for half in halves)
            if all(
                np.median(other.evidence[part.members])
                < _MAX_CROSS_EVIDENCE_RATIO * np.median(part.evidence[part.members])
                and self._is_significant(part)
                for part, other in ((first, second), (second, first))
            ):
                for part in (first, second):
                    selected = self._select_members(part.evidence, MEMBER_FALSE_DISCOVERY_RATE)
                    members = np.intersect1d(selected, group.members)
                    # A part as large as the group would be split again without end.
                    members = members if len(members) < len(group.members) else part.members
                    yield from self._iter_independent_parts(part._replace(members=members))
                return
        yield group

    def _grow_seed(self, seed: IntArray) -> _Candidate | None:
        if group := self._validate(seed):
            return group
        # The rest of a large group makes a part of it look like a market-wide factor.
        if self._evaluate(seed.tobytes(), True).loading_ratio > _MAX_EQUAL_LOADING_RATIO:
            grown = self._refine(seed, _WORKING_FALSE_DISCOVERY_RATE, fit_loadings=False)
            if grown and len(grown.members) > len(seed) and self._is_significant(grown):
                return self._validate(grown.members)
        return None

    def _validate(self, seed: IntArray) -> _Candidate | None:
        """Return the significant members of the significant group that `seed` leads to, if any.

        A lenient working set comes first, since a weak group needs all of its members to be found.
        """
        for rate in (_WORKING_FALSE_DISCOVERY_RATE, MEMBER_FALSE_DISCOVERY_RATE):
            if not (candidate := self._refine(seed, rate)):
                break
            seed = self._select_members(candidate.evidence, MEMBER_FALSE_DISCOVERY_RATE)
            if len(seed) < 2:
                break
            if self._is_significant(candidate):
                return candidate._replace(members=seed)
        return None

    def _refine(
        self, members: IntArray, rate: float, fit_loadings: bool = True
    ) -> _Candidate | None:
        """Replace `members` by the traders who are significant against them, until a set recurs."""
        visited: dict[bytes, _Candidate] = {}
        while (key := members.tobytes()) not in visited and len(visited) < _MAX_ITERATIONS:
            visited[key] = self._evaluate(key, fit_loadings)
            members = self._select_members(visited[key].evidence, rate)
            if len(members) < 2 or not self.is_unassigned(members):
                return None
        return next(reversed(visited.values()))

    def _compute_candidate(self, member_bytes: bytes, fit_loadings: bool) -> _Candidate:
        """Test every trader, by the statistic that gives the members the most evidence."""
        members = np.frombuffer(member_bytes, np.int64)
        footprint = Footprint(self._table, members)
        scores = self._side_test.compute_scores(footprint, fit_loadings)
        side = -log_ndtr(-scores.z_scores)
        options = [side]
        for activity in self._activity_test.iter_evidence(members):
            # Fisher's method: the sum of two values of -log(p) has a gamma distribution.
            options += [activity, activity + side - np.log1p(activity + side)]
        options += self._same_side_test.iter_evidence(members, scores.loading_ratio)
        evidence = max(options, key=lambda option: option[members].sum())
        evidence[(scores.z_scores < -_OPPOSITION_Z) & ~footprint.is_member] = 0
        return _Candidate(members, evidence, scores.loading_ratio, scores.has_opposition)

    def _select_members(self, evidence: FloatArray, rate: float) -> IntArray:
        """Apply the procedure of Benjamini and Hochberg (1995) to all active traders."""
        order = np.flatnonzero(evidence > -log(rate))
        order = order[np.argsort(-evidence[order], kind="stable")]
        limits = np.log(self._table.active_trader_count / rate / np.arange(1, len(order) + 1))
        return np.sort(order[: np.flatnonzero(evidence[order] >= limits).max(initial=-1) + 1])

    def _is_significant(self, candidate: _Candidate) -> bool:
        """Test the group against all sets of its size, since the search could have chosen any."""
        table, members = self._table, candidate.members
        size, count = len(members), table.active_trader_count
        share = min(size / count, table.row_counts[members].sum() / len(table.trader))
        if share > _MARKET_WIDE_SHARE and not candidate.has_opposition:
            return False
        log_set_count = lgamma(count + 1) - lgamma(size + 1) - lgamma(count - size + 1)
        # The union bound is also over statistics, and sizes: 1 / (size * (size - 1)) sums to 1.
        log_test_count = log_set_count + log(_STATISTIC_COUNT * size * (size - 1))
        # Each pair counts in the evidence of both of its traders.
        return bool(candidate.evidence[members].sum() / 2 > log_test_count - log(SIGNIFICANCE))


def _iter_pair_seeds(pairs: Pairs, labels: IntArray) -> Iterator[IntArray]:
    """Yield the strongest unexplored pair with its neighbours. The caller updates `labels`."""
    is_explored = np.zeros(len(pairs.first), bool)
    while True:
        is_open = (labels[pairs.first] < 0) & (labels[pairs.second] < 0)
        if not len(remaining := np.flatnonzero(is_open & ~is_explored)):
            return
        ends = [pairs.first[remaining[0]], pairs.second[remaining[0]]]
        is_adjacent = is_open & (np.isin(pairs.first, ends) | np.isin(pairs.second, ends))
        seed = np.union1d(pairs.first[is_adjacent], pairs.second[is_adjacent])
        is_explored |= np.isin(pairs.first, seed) & np.isin(pairs.second, seed)
        yield seed.astype(np.int64)

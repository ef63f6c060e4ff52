"""The machines that fail or straggle more than their share."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from xlalens.analysis.runs.summary import RunSummary
from xlalens.model.common import natural

#: Fewer bad runs than this are a bad day.
_FEWEST_BAD = 3
#: How often, at most, some host of a fleet of equals would stand out by chance.
_CHANCE = 0.05


@dataclass(frozen=True)
class Host:
    host: str
    #: The runs that it was in, those in which a failure blames it, and those in which it straggled.
    runs: int
    failures: int
    straggles: int
    #: The kinds of those failures, the commonest first.
    kinds: list[str]
    stands_out: Literal["fails", "straggles"] | None


def hosts_of(runs: Sequence[RunSummary]) -> list[Host]:
    present = Counter(host for run in runs for host in run.hosts)
    failed = Counter(host for run in runs for host in run.culprit_hosts)
    straggled = Counter(host for run in runs for host in run.straggling_hosts)
    kinds: dict[str, Counter[str]] = {host: Counter() for host in present}
    for failure in (failure for run in runs for failure in run.failures):
        for host in failure.hosts:
            kinds[host][failure.kind] += 1
    odd: dict[str, Literal["fails", "straggles"]] = dict.fromkeys(_beyond_share(straggled, present), "straggles")
    odd |= dict.fromkeys(_beyond_share(failed, present), "fails")
    return [
        Host(
            host,
            present[host],
            failed[host],
            straggled[host],
            [kind for kind, _ in kinds[host].most_common()],
            odd.get(host),
        )
        for host in sorted(present, key=lambda host: (-failed[host], -straggled[host], natural(host)))
    ]


def _beyond_share(bad: Counter[str], present: Counter[str]) -> list[str]:
    """Each host is held to the rate of all the others."""
    all_bad, all_present, found = bad.total(), present.total(), []
    for host, count in bad.items():
        others = all_present - present[host]
        if count >= _FEWEST_BAD and others:
            # One more of each, as others that never failed still may.
            rate = (all_bad - count + 1) / (others + 2)
            if _chance_of_at_least(count, present[host], rate) * len(present) < _CHANCE:
                found.append(host)
    return found


def _chance_of_at_least(count: int, tries: int, rate: float) -> float:
    """The binomial tail. Its terms overflow unless they are worked out as logarithms."""
    return sum(
        math.exp(math.log(math.comb(tries, hits)) + hits * math.log(rate) + (tries - hits) * math.log(1 - rate))
        for hits in range(count, tries + 1)
    )

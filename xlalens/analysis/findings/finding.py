"""What a rule returns, and how one finding comes to stand for many workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from xlalens.analysis.pace import Pace
from xlalens.analysis.timeline import Timeline
from xlalens.collect.log import Log
from xlalens.records.common import Evidence, natural


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Literal["info", "warning"]
    message: str
    advice: str
    evidence: list[Evidence]
    #: Nanoseconds lost in the worst process, where the log tells.
    cost: int | None = None
    workers: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Pod:
    """What rules look at."""

    log: Log
    timelines: list[Timeline]
    paces: list[Pace]


Rule = Callable[[Pod], Iterator[Finding]]


def each_process(check: Callable[[Timeline], Finding | None]) -> Rule:
    """Makes a rule of a check on one process. The worst process speaks for all that have the same finding."""

    def rule(pod: Pod) -> Iterator[Finding]:
        found = [(timeline, finding) for timeline in pod.timelines if (finding := check(timeline))]
        for kind in dict.fromkeys((finding.rule, finding.severity) for _, finding in found):
            alike = [(timeline, finding) for timeline, finding in found if (finding.rule, finding.severity) == kind]
            timeline, worst = max(alike, key=lambda pair: pair[1].cost or 0)
            if sum(other.worker == timeline.worker for other in pod.timelines) > 1:
                worst = replace(worst, message=f"In segment {timeline.segments[0].number}: {worst.message}")
            yield replace(worst, workers=sorted({timeline.worker for timeline, _ in alike}, key=natural))

    return rule

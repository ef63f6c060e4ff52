"""`--skip-steps`: what is left of each process after its first steps."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from xlalens.analysis.figures import ProcessFigures, process_figures
from xlalens.analysis.findings.finding import Pod
from xlalens.analysis.samples import Samples, samples_after
from xlalens.analysis.timeline import Timeline
from xlalens.records.common import Problem, XlalensError
from xlalens.records.metrics import COMPILE, STEPS
from xlalens.records.wording import plural

Found = dict[str, Samples]


@dataclass(frozen=True)
class Remainder:
    """One process, without the steps that were skipped."""

    timeline: Timeline
    skipped: int
    #: For each of its segments.
    samples: list[Found]
    counters: dict[str, int]

    def figures(self) -> ProcessFigures:
        counts, totals = Counter[str](), Counter[str]()
        for name, each in (pair for found in self.samples for pair in found.items()):
            counts[name] += each.count
            totals[name] += each.total
        steps = self.timeline.steps
        # MarkStep comes near a report's end, so a report that has it wasn't cut before what matters.
        whole = STEPS in self.timeline.counters or (steps is not None and len(self.timeline.progress) > 1)
        return process_figures(
            self.timeline.worker, steps and steps - self.skipped, counts, totals, self.counters, whole
        )


def can_skip(pod: Pod, steps: int, problems: list[Problem]) -> bool:
    if not steps:
        return False
    in_series = [each.steps for each in pod.timelines if each.steps and len(each.progress) > 1]
    if not pod.timelines:
        in_series = [pace.steps for pace in pod.paces]
    if not in_series:
        message = "--skip-steps needs a report or a step line at each step (set XLA_METRICS_FILE), so none was skipped"
        problems.append(Problem(pod.log.inputs[0], None, message))
    elif steps >= max(in_series):
        raise XlalensError(
            f"Skipping {plural(steps, 'step')} leaves nothing: the longest process ran {max(in_series):,}."
        )
    return bool(in_series)


def remainder(timeline: Timeline, steps: int) -> Remainder:
    if not steps:
        return Remainder(timeline, 0, timeline.samples, timeline.counters)
    report = min(int(timeline.progress.searchsorted(steps)), len(timeline.progress) - 1)
    skipped, samples, counters = int(timeline.progress[report]), [], Counter[str]()
    for segment, whole in zip(timeline.segments, timeline.samples, strict=True):
        at = min(report, len(segment.lines) - 1)
        samples.append({name: whole[name] if at < 0 else samples_after(segment, name, at) for name in segment.tracks})
        for name, values in segment.counts.items():
            counters[name] += int(values[-1] - (values[at] if at >= 0 else 0))
        report -= len(segment.lines)
    return Remainder(timeline, skipped, samples, dict(counters))


def figures_from_lines(pod: Pod, lines: list[tuple[str, Found]], skipped: int) -> Iterator[ProcessFigures]:
    """For the workers that have no metric report."""
    reporting = {each.worker for each in pod.timelines}
    steps = {pace.worker: pace.steps for pace in sorted(pod.paces, key=lambda pace: pace.steps)}
    for worker, found in lines:
        if worker not in reporting:
            compiles = found.get(COMPILE[0])
            done = max(steps[worker] - skipped, 0) if worker in steps else None
            yield ProcessFigures(
                worker, done, compiles.count if compiles else None, compiles.total if compiles else None
            )

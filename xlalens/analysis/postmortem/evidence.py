"""Chooses the lines that a verdict quotes."""

from collections.abc import Iterable

from xlalens.analysis.postmortem.case import Case, Trouble
from xlalens.analysis.postmortem.incidents import Incident, Scene, worker_of
from xlalens.analysis.postmortem.nearby import is_alarming, is_furniture, last_distinct
from xlalens.model.common import Evidence
from xlalens.model.events import LINES_BEFORE, Said
from xlalens.model.run import Output

_MOST_ALARMS, _MOST_PLAIN, _MOST_RELATED = 3, 2, 2


def evidence_for(case: Case, trouble: Trouble) -> list[Evidence]:
    """The message first, then what led up to it and what it led to."""
    incident = trouble.incident
    # An exception or a known cause says what happened. An exit, a signal or an abort needs the lines before it.
    speaks_for_itself = incident.event.is_traceback or not (trouble.is_exit or trouble.has("final"))
    exit = case.ends.exit_after(incident)
    return distinct(
        [
            *incident.evidence(),
            *last_words(case.scene, incident, alarming_only=speaks_for_itself),
            *_related(case, trouble),
            *([exit.quote()] if exit else []),
        ]
    )


def last_words(scene: Scene, incident: Incident, alarming_only: bool) -> list[Evidence]:
    """The last distinct lines before it that no signature knows. Where some sound like an error, only those."""
    sources = [(incident.output, incident.event.first_order)]
    if incident.role == "exit" and incident.worker and worker_of(incident.output) != incident.worker:
        # The launcher's report is not among the worker's own lines.
        sources = [
            (output, output.orders_of(scene.attempt).stop) for output in ended_by(scene, incident.worker)
        ] or sources
    found: list[Evidence] = []
    for output, order in sources:
        lines = [line for line in scene.lines_before(output, order) if not is_furniture(line)][-LINES_BEFORE:]
        found += _quoted(output, _telling(lines, alarming_only))
    return found


def ended_by(scene: Scene, worker: str) -> list[Output]:
    """A worker's first few streams, of those whose last lines lie in this attempt."""
    return [output for output in scene.ended if worker_of(output) == worker][:_MOST_RELATED]


def last_lines_of(scene: Scene, worker: str) -> list[Evidence]:
    found: list[Evidence] = []
    for output in ended_by(scene, worker):
        assert output.ending
        lines = scene.lines_before(output, output.ending.order)[-LINES_BEFORE:]
        found += [output.log.evidence(output.ending.order, output.ending.text), *_quoted(output, _telling(lines, True))]
    return found


def _telling(lines: list[Said], alarming_only: bool) -> list[Said]:
    alarms = last_distinct(filter(is_alarming, lines), _MOST_ALARMS)
    if alarming_only:
        return alarms
    return sorted({*alarms, *last_distinct(lines, 1 if alarms else _MOST_PLAIN)})


def _quoted(output: Output, lines: Iterable[Said]) -> list[Evidence]:
    return [output.log.evidence(line.order, line.text.strip()) for line in lines]


def _related(case: Case, trouble: Trouble) -> list[Evidence]:
    """The same process's other last errors, each with what it says on its next line."""
    others: dict[object, Trouble] = {trouble.event.gist: trouble}
    for each in case.troubles:
        is_own = each.incident.output is trouble.incident.output and each.worker in (trouble.worker, None)
        if is_own and each.fate in (None, "explained") and not each.is_exit and not each.has("any-error-line"):
            others.setdefault(each.event.gist, each)
    nearest = sorted(others.values(), key=lambda each: abs(each.event.order - trouble.event.order))
    chosen = nearest[1 : 1 + _MOST_RELATED]
    return [line for each in chosen for line in each.incident.evidence()[: 1 if each.event.is_traceback else 2]]


def distinct(evidence: Iterable[Evidence]) -> list[Evidence]:
    return list({(each.file, each.line, each.text[:100]): each for each in evidence}.values())

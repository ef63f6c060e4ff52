"""The signs that point at one worker, or at one error, among several."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from xlalens.analysis.postmortem.case import Absentee, Case, Found, Sign, Trouble
from xlalens.analysis.postmortem.ends import is_plain
from xlalens.analysis.postmortem.incidents import position
from xlalens.analysis.postmortem.signs.strength import GENERAL
from xlalens.analysis.recompiles.divergence import ADVICE
from xlalens.model.common import Evidence, worker_ids
from xlalens.model.events import Signature
from xlalens.model.places import END

_DIVERGED = Signature("other-program", "hint", pattern="", kind="diverged", advice=ADVICE)
_CERTAINTIES = ("low", "medium", "high")


def _accuser(case: Case) -> Trouble | None:
    """The first of the surest messages that name a worker."""
    accusers = [each for each in case.troubles if each.event.accused and each.fate != "survived"]
    return max(accusers, key=lambda each: _CERTAINTIES.index(each.event.signature.certainty), default=None)


def _named_by(case: Case, accuser: Trouble) -> list[str]:
    return worker_ids(map(case.as_worker, accuser.event.accused))


def messenger(case: Case) -> Found:
    messengers = [each for each in case.errors if each.signature.accuses and not each.has("whole-job")]
    # Where only one worker reports what all would hear of, it is likely to be its own trouble.
    is_lone = len({each.worker for each in messengers}) == 1 and len(case.scene.workers) > 1
    surest = _accuser(case)
    for each in messengers:
        if accuser := each if each.event.accused else surest:
            reason = "The worker that prints this is only the messenger, and the log names another."
            yield each, Sign(0, reason, [accuser.incident.quote()], blames=_named_by(case, accuser))
        else:
            reason = "The message doesn't name the worker at fault."
            yield each, Sign(0, reason, limit="low", blames=None if is_lone else [])


def only_logger(case: Case) -> Found:
    """The loss is the whole pod's, and often one worker logs it."""
    nans = [each for each in case.errors if each.signature.kind == "nan" and each.worker]
    loggers = {worker for worker in case.scene.workers if case.scene.steps_of(worker)} if nans else set()
    for each in nans:
        if loggers == {each.worker}:
            yield each, Sign(0, "No other worker logs its loss, so the fault need not be this one's.", blames=[])


def all_alike(case: Case) -> Found:
    """Processes that fail at one moment print over each other, so their tracebacks can't be told apart."""
    group = case.leading_errors()
    if not group or not group[0].incident.guessed or _waited(case):
        return
    # By the message alone: the output that follows one process's error may be another's.
    unlabelled = (each for each in case.troubles if each.incident.guessed and each.fate != "survived")
    told = [each for each in unlabelled if each.signs[0].weight >= GENERAL]
    exited = worker_ids(each.worker for each in case.ends.exits if is_plain(each))
    if len(told) > max(len(exited) // 2, 1) and all(each.identity == group[0].identity for each in told):
        reason = "The log holds no other error, and these workers all exited as after one."
        yield group[0], Sign(0, reason, blames=exited or None)


def _against(case: Case, workers: Collection[str], sign: Sign, errors_too: bool = False) -> Found:
    """A sign that half of the pod shows tells nothing."""
    if case.scene.workers and len(workers) > max(len(case.scene.workers) // 2, 1):
        return
    for worker in workers:
        yield case.absentees[worker], sign
    for each in case.standing:
        if each.worker in workers and (errors_too or each.signature.kind == "unknown"):
            yield each, sign


def accused(case: Case) -> Found:
    if not (accuser := _accuser(case)):
        return
    named, evidence = _named_by(case, accuser), [accuser.incident.quote()]
    if set(named) <= case.scene.workers:
        yield from _against(case, named, Sign(7, "The others' errors name it.", evidence), errors_too=True)
    else:
        reason = "The others' errors name it, by a number or a name that need not be the launcher's."
        yield from _against(case, named, Sign(3, reason, evidence))


def diverged(case: Case) -> Found:
    """XLA's own message of a mismatch comes from any worker, and a hang has none."""
    mismatches = [each for each in case.errors if each.signature.kind == "diverged"]
    if not mismatches and not any(each.signature.kind == "hang" for each in case.fallout):
        return
    for found in case.scene.divergences()[:1]:
        sign = Sign(9, found.message, found.evidence)
        yield from ((each, replace(sign, blames=found.workers)) for each in mismatches)
        for worker in found.workers:
            absentee = case.absentees.setdefault(worker, Absentee(_DIVERGED, [worker]))
            yield absentee, replace(sign, means=_DIVERGED, limit="medium")


def silent(case: Case) -> Found:
    raised = {each.worker for each in case.fallout if each.event.is_traceback and each.worker}
    quiet = case.quiet_workers() or (worker_ids(case.scene.workers - raised) if raised else [])
    yield from _against(case, quiet, Sign(6, "It printed no error while the others did."))


def behind(case: Case) -> Found:
    scene = case.scene
    steps = {worker: found for worker in scene.workers if (found := scene.steps_of(worker))}
    if len(steps) < 2:
        return
    reached = {worker: position(each.outline[-1]) for worker, each in steps.items()}
    usual = sorted(reached.values())[len(reached) // 2]
    late = {worker for worker, at in reached.items() if at < usual}
    # Where most workers log their steps, one that logged none never got going.
    unheard = scene.workers - reached.keys() if 2 * len(reached) > len(scene.workers) else set()
    evidence = [steps[worker].evidence(steps[worker].outline[-1], "its last") for worker in worker_ids(late)[:1]]
    yield from _against(case, late | unheard, Sign(4, "It fell behind the others' steps.", evidence))


def odd_stack(case: Case) -> Found:
    dumps = {each.worker: each for each in case.fallout if each.has("dumps-stacks") and each.worker}
    counts = Counter(each.event.stack for each in dumps.values())
    odd = worker_ids(worker for worker, each in dumps.items() if 2 * counts[each.event.stack] < len(dumps))
    evidence: list[Evidence] = [dumps[worker].incident.quote() for worker in odd[:1]]
    yield from _against(case, odd, Sign(6, "Its stack is unlike the others'.", evidence))


def first_to_exit(case: Case) -> Found:
    """In a hang the first to exit is the first to lose patience, and gcloud reports in the order that ssh ends."""
    exits = [each for each in case.ends.exits if each.worker and not each.has("over-ssh")]
    if len(exits) < 2 or any(each.signature.kind == "hang" for each in case.fallout):
        return
    first = exits[0]
    for each in exits:
        if first.is_later_than(each):
            first = each
    if not all(each.is_later_than(first) for each in exits if each is not first):
        return
    if first.worker and not any(each.worker == first.worker and each.incident.is_labelled for each in _waited(case)):
        yield from _against(case, [first.worker], Sign(4, "It was the first to exit.", [first.quote()]), True)


def _waited(case: Case) -> list[Trouble]:
    return [each for each in case.fallout if not each.has("from-launcher")]


def rarest(case: Case) -> Found:
    groups = _closest(case)
    if len(groups) > 1 and len(fewest := min(groups, key=len)) < min(
        len(each) for each in groups if each is not fewest
    ):
        for each in fewest:
            yield each, Sign(8, "Fewer workers have this error than any other.")


def _closest(case: Case) -> list[list[Trouble]]:
    """The heaviest group of errors, and those that are nearly as heavy."""
    groups = case.error_groups()
    return [each for each in groups if each[0].weight > groups[0][0].weight - 8]


def earliest(case: Case) -> Found:
    standing = case.standing
    top = max((each.weight for each in standing), default=0)
    equals = [each for each in standing if each.weight == top]
    first = min(equals, key=lambda each: (each.incident.instant or END, each.event.order), default=None)
    if first and len(equals) > 1:
        yield first, Sign(1, "Of the errors that weigh as much, it came first.")

"""How much a suspect says of why the run ended."""

from xlalens.analysis.postmortem.case import Case, Found, Sign
from xlalens.analysis.postmortem.ends import is_plain, meaning_of
from xlalens.model.events import Signature

#: The weight of a message that says that something failed, and of one that knows the very cause.
GENERAL, SPECIFIC = 40, 50


def weight_of(signature: Signature) -> int:
    if signature.weight:
        return 10 * signature.weight
    return GENERAL if signature.kind in ("exception", "killed") or signature.certainty == "low" else SPECIFIC


def message(case: Case) -> Found:
    for each in case.standing:
        weight, certainty = weight_of(each.signature), each.signature.certainty
        if certainty != "high":
            reason = "This message doesn't settle the cause by itself."
        elif weight >= SPECIFIC:
            reason = "The message names the cause."
        else:
            reason = "The message tells of a failure."
        yield each, Sign(weight, reason, [each.incident.quote()], certainty)


def uncaught(case: Case) -> Found:
    for each in case.errors:
        if each.event.origin == "top":
            yield each, Sign(6, "The traceback starts at the program's outermost frame, so nothing caught it.")
        elif each.event.origin == "entry":
            yield each, Sign(3, "The traceback starts at what looks like the program's entry point.")


def end_fits(case: Case) -> Found:
    for each in case.errors:
        exit = case.ends.exit_after(each.incident)
        if not exit or each.is_doubted:
            continue
        if (is_plain(exit) and not each.has("final")) or meaning_of(exit).kind == each.signature.kind:
            yield each, Sign(3, "The exit that is reported fits it.", [exit.quote()])


def launchers_own(case: Case) -> Found:
    for each in case.errors:
        if each.incident.output.worker is None and each.worker is None and each.signature.kind == "exception":
            yield each, Sign(-25, "The workers' lines have labels and this has none, so it is the launcher's own.")

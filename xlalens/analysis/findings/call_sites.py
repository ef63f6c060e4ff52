"""Adds what graph dumps, PT_XLA_DEBUG and JAX's messages know to the findings: where in the user's code."""

from collections import Counter
from dataclasses import replace

from xlalens.analysis.findings.finding import Finding
from xlalens.analysis.findings.host import HOST_SYNC_ADVICE
from xlalens.analysis.recompiles.result import find_sites
from xlalens.collect.log import Log
from xlalens.records.common import Evidence, worker_ids
from xlalens.records.wording import listed, plural

_EARLY_READ = "access tensor value"
_SEE_MORE = "`xlalens recompiles` on the same log says what changes, and how to fix it."


def with_call_sites(findings: list[Finding], log: Log) -> list[Finding]:
    by_rule = {finding.rule: finding for finding in findings if finding.severity == "warning"}
    reads = _early_reads(by_rule.get("host-sync"), by_rule.get("cpu-fallback"), log)
    placed = [*filter(None, [_recompiling(by_rule.get("recompiling"), log)]), *reads]
    outdated = [by_rule.get(each.rule) for each in placed]
    return [*(finding for finding in findings if finding not in outdated), *placed]


def _recompiling(known: Finding | None, log: Log) -> Finding | None:
    sites = [site for site in find_sites(log, None)[2] if site.phase == "lasting"]
    # Where metric reports show that the count is healthy, they decide.
    if not sites or (not known and not sites[0].function and any(len(each.lines) > 1 for each in log.segments)):
        return None
    named = listed((f"{site.where} compiled {plural(site.graphs, 'graph')}" for site in sites), 2) + "."
    evidence = [site.evidence[-1] for site in sites[:1]]
    if known:
        return replace(known, message=f"{known.message} {named}", advice=_SEE_MORE, evidence=known.evidence + evidence)
    workers = worker_ids(worker for site in sites for worker in site.workers)
    cost = sum(site.cost or 0 for site in sites) or None
    return Finding("recompiling", "warning", named, _SEE_MORE, evidence, cost, workers)


def _early_reads(sync: Finding | None, fallback: Finding | None, log: Log) -> list[Finding]:
    """PT_XLA_DEBUG says where a graph ran before the step's end, in the same words for a read and for a fallback."""
    known = sync or fallback
    uses = [
        (origin, each) for origin in log.origins for each in origin.uses.values() if each.kind in ("compile", "execute")
    ]
    ran = [pair for pair in uses if pair[1].kind == "execute"]
    reads = [(origin, each) for origin, each in ran or uses if _EARLY_READ in (each.trigger or "")]
    places: Counter[str] = Counter()
    for _, each in reads:
        places[each.where or "an unknown place"] += len(each.lines)
    syncs = sum(len(each.lines) for _, each in ran) - places.total()
    if not reads or (not known and (log.segments or not ran or places.total() < max(5, syncs / 2))):
        return []
    where = listed((f"{place} ({plural(count, 'time')})" if ran else place for place, count in places.most_common()), 2)
    named = f"A tensor is read before the step's end at {where}."
    origin, first = max(reads, key=lambda pair: len(pair[1].lines))
    evidence = [Evidence(origin.file, first.lines[0], first.trigger or "")]
    if sync and fallback:
        both = f"Reads and fallbacks happen at {where}; the log doesn't say which is which."
        return [
            replace(sync, message=f"{sync.message} {both}", advice=HOST_SYNC_ADVICE),
            replace(fallback, message=f"{fallback.message} {both}"),
        ]
    if fallback:
        return [
            replace(
                fallback, message=f"{fallback.message} It happens at {where}.", evidence=fallback.evidence + evidence
            )
        ]
    if sync:
        return [
            replace(sync, message=f"{sync.message} {named}", advice=HOST_SYNC_ADVICE, evidence=sync.evidence + evidence)
        ]
    workers = worker_ids(origin.worker for origin, _ in reads)
    return [Finding("host-sync", "warning", named, HOST_SYNC_ADVICE, evidence, None, workers)]

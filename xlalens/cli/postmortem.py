"""`xlalens postmortem`."""

from xlalens.cli.options import Format, Paths, Shared, Signatures, with_shared


@with_shared
def postmortem(shared: Shared, paths: Paths, signatures: Signatures = None) -> None:
    """Which worker failed first and why, and which errors are fallout.

    Example: xlalens postmortem logs/
    """
    from xlalens.analysis.postmortem import result
    from xlalens.analysis.result_charts import failure_charts
    from xlalens.cli.shell import read, show
    from xlalens.collect.read import FAILURES
    from xlalens.parsing.signatures import read_signatures
    from xlalens.render.postmortem import layout_postmortem

    own = [str(path) for path in signatures or ()]
    log = read(paths, shared, topics=FAILURES, signatures=read_signatures(own))
    found = result.postmortem(log, shared.prefix)
    show(
        found,
        layout_postmortem(found, shared.form is Format.html),
        shared,
        log,
        lambda: failure_charts(log, found),
        own,
    )

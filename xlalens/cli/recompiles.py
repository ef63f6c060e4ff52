"""`xlalens recompiles`."""

from xlalens.cli.options import Paths, Shared, with_shared


@with_shared
def recompiles(shared: Shared, paths: Paths) -> None:
    """What changed between graphs, where in your code, and how to fix it.

    Example: xlalens recompiles graphs.txt.0 train.log
    """
    from xlalens.analysis.recompiles import result
    from xlalens.analysis.result_charts import recompile_charts
    from xlalens.cli.shell import read, show
    from xlalens.collect.read import PERFORMANCE
    from xlalens.render.recompiles import layout_recompiles

    log = read(paths, shared, topics=PERFORMANCE)
    found = result.recompiles(log)
    show(found, layout_recompiles(found), shared, log, lambda: recompile_charts(log, found))

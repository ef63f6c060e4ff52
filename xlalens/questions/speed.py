"""The question about a run's speed. It doesn't load pandas, which takes as long as reading 100 MB."""

from xlalens.analysis.report.result import Options, Report, build_report
from xlalens.questions.reading import Loaded


def report(loaded: Loaded, options: Options) -> Report:
    return build_report(loaded.run, options)

"""Lays out a report."""

from collections.abc import Iterable, Iterator, Sequence

from xlalens.analysis.findings.finding import Finding
from xlalens.analysis.report import Report, SegmentReport, WorkerReport
from xlalens.analysis.samples import MetricSummary
from xlalens.records.metrics import COMPILE, EXECUTE, STEP_TIME
from xlalens.records.wording import digits, duration, plural, workers_named
from xlalens.render.document import Block, Heading, Item, Paragraph, Table, Tone, closing, place, span, tight

#: More workers or segments than this are folded.
MOST_ROWS = 8


def layout_report(report: Report, every_worker: bool = False) -> list[Block]:
    blocks: list[Block] = [*_headline(report)]
    if report.shown:
        blocks.append(_percentiles(report))
    if len(report.workers) > 1 or every_worker:
        blocks += _workers(report, every_worker)
    if len(report.segments) > len(report.workers):
        blocks.append(_segments(report, every_worker))
    if report.findings:
        blocks += [
            Heading("Findings, costliest first"),
            *(finding_item(each, len(report.workers)) for each in report.findings),
        ]
    else:
        blocks.append(Paragraph("No findings in what this log shows.", "good"))
    return blocks + closing(report.notes, report.problems)


def finding_item(finding: Finding, workers: int) -> Item:
    title = [f"{finding.severity}: {finding.rule}"]
    if workers > 1:
        title.append(f"all {workers:,} workers" if len(finding.workers) == workers else workers_named(finding.workers))
    if finding.cost:
        title.append(f"cost {duration(finding.cost)}")
    tone: Tone = "bad" if finding.severity == "warning" else "strong"
    return Item(", ".join(title), [finding.message, finding.advice], finding.evidence[-2:], tone, leads=True)


def _headline(report: Report) -> Iterator[Block]:
    summary, workers = report.summary, len(report.workers)

    parts = [plural(summary.steps.median, "step")] if summary.steps else []
    worst = []
    for count, time, noun, doing in (
        (summary.compiles, summary.compile_time, "compile", "compiling"),
        (summary.executions, summary.execute_time, "execution", "executing"),
    ):
        if count and time:
            parts.append(f"{plural(count.median, noun)} in {duration(time.median)}")
            if time.most > 1.1 * time.median:
                worst.append(f"{duration(time.most)} {doing}" + (f" (worker {time.worker})" if workers > 1 else ""))
    lead = ""
    if summary.processes > 1:
        lead = f"Median of {summary.processes:,} {'workers' if summary.processes == workers else 'processes'}: "
    yield Paragraph(f"{lead}{', '.join(parts) or 'No compile or execution is reported'}.", "strong")
    if worst:
        yield Paragraph(f"At worst: {', '.join(worst)}.")
    steady = [f"{duration(summary.step_time.median)} a step"] if summary.step_time else []
    steady += [f"{digits(summary.throughput)} {summary.throughput_unit}"] if summary.throughput else []
    if steady:
        yield Paragraph(f"Steady state: {', '.join(steady)}.")
    if summary.warm_up == "ongoing":
        yield Paragraph("Warm-up is not seen to end: the job compiled well past its first steps.")
    elif summary.warm_up == "ended":
        yield Paragraph(
            "Warm-up ended" + ("." if summary.warm_up_step is None else f" by step {summary.warm_up_step:,}.")
        )
    elif summary.compiles and report.segments:
        yield Paragraph("The log doesn't show when warm-up ended. XLA_METRICS_FILE would.")


def _metric_table(rows: Iterable[tuple[str, MetricSummary]], title: str, caption: str = "") -> Table:
    keys: list[str] = []
    cells, recent = [], []
    for name, metric in rows:
        shown = metric.sharpest()
        keys = list(shown) or keys
        partial = [each.samples for each in shown.values() if each.covers == "recent"]
        recent += [f"{partial[0]:,} of {metric.count:,}"] if partial else []
        figures = [span(each.low, each.high, metric.unit) for each in shown.values()]
        cells.append([name + "*" * bool(partial), f"{metric.count:,}", tight(metric.total, metric.unit), *figures])
    captions = [caption]
    if any("-" in cell or "<" in cell for row in cells for cell in row[3:]):
        captions.append("A range holds the true value: the log doesn't pin it closer.")
    if recent:
        captions.append(f"* Percentiles of each process's last samples only: {', '.join(recent[:3])}.")
    columns = [title, "count", "total", *(f"p{key}" for key in keys)]
    return Table(
        columns, [row + ["-"] * (len(columns) - len(row)) for row in cells], caption=" ".join(captions).strip()
    )


def _percentiles(report: Report) -> Table:
    after = f"Without each process's first {plural(report.skipped_steps, 'step')}." if report.skipped_steps else ""
    title = "whole pod" if len(report.workers) > 1 else "all segments" if len(report.segments) > 1 else ""
    return _metric_table(((name, report.metrics[name]) for name in report.shown), title, after)


def _main_metric(report: Report) -> str | None:
    names = [name for name in report.shown if name in (*EXECUTE, STEP_TIME)] or report.shown[:1]
    return max(names, key=lambda name: report.metrics[name].count, default=None)


def _workers(report: Report, every_worker: bool) -> Iterator[Block]:
    main = _main_metric(report)
    for name in sorted(report.shown, key=lambda name: name != main) if every_worker else [main] if main else []:
        workers = [worker for worker in report.workers if name in worker.metrics]
        labels = {worker.id: f"worker {worker.id}" for worker in workers}
        caption = ""
        if len(workers) > MOST_ROWS and not every_worker:
            caption = f"The fastest, median and slowest of {len(workers):,} workers. --by worker lists all."
            workers = _extremes(workers, name)
        table = _metric_table(((labels[worker.id], worker.metrics[name]) for worker in workers), name)
        marked = any(row[0].endswith("*") for row in table.rows)
        yield Table(table.columns, table.rows, caption=f"{caption} {'* Last samples only.' * marked}".strip())


def _extremes(workers: Sequence[WorkerReport], name: str) -> list[WorkerReport]:
    ranked = sorted(
        workers, key=lambda worker: next((each.value for each in worker.metrics[name].sharpest().values()), 0)
    )
    return [ranked[0], ranked[len(ranked) // 2], *ranked[-3:]]


def _segments(report: Report, every_worker: bool) -> Table:
    segments, caption = report.segments, "The totals above add the segments up. --segment N shows one."
    if len(report.workers) > 1 and len(segments) > MOST_ROWS and not every_worker:
        worker = max(segments, key=lambda segment: segment.number).worker
        segments = [segment for segment in segments if segment.worker == worker]
    if len(segments) > MOST_ROWS and not every_worker:
        segments = [*segments[: MOST_ROWS - 3], *segments[-2:]]
    if len(segments) < len(report.segments):
        caption = f"{len(segments)} of {len(report.segments):,} segments; --by worker lists all. {caption}"
    one_file = len({segment.file for segment in report.segments}) == 1
    rows = [_segment_row(segment, len(report.workers) > 1, one_file) for segment in segments]
    return Table(
        ["segment", "steps", "compiles", "compiling", "executions", "executing", "from"], rows, "lrrrrrl", caption
    )


def _segment_row(segment: SegmentReport, with_worker: bool, one_file: bool) -> list[str]:
    row = [f"{segment.number} of worker {segment.worker}" if with_worker else str(segment.number)]
    row.append("-" if segment.steps is None else f"{segment.steps:,}")
    for family in (COMPILE, EXECUTE):
        found = [segment.metrics[name] for name in family if name in segment.metrics]
        row += (
            [f"{sum(each.count for each in found):,}", duration(sum(each.total for each in found))]
            if found
            else ["-", "-"]
        )
    return [*row, f"line {segment.line}" if one_file else place(segment.file, segment.line)]

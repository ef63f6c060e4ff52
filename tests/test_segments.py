"""Who wrote what: restarts, resets, shared prefixes and files. No sample is counted twice."""

from itertools import zip_longest

import pytest
from helpers import read, report, warnings
from printer import MS, Process, percentile, train, xla_dist

from xlalens import XlalensError


def executions(document):
    return document["metrics"]["ExecuteTime"]["count"]


def ids(document):
    return [worker["id"] for worker in document["workers"]]


@pytest.mark.parametrize("every", [1, 99])
def test_a_restart_is_a_new_segment(chance, every):
    run = read(train(chance, 20, every)[1] + train(chance, 30, every)[1])
    assert [segment["steps"] for segment in run.report().to_dict()["segments"]] == [20, 30]
    assert [executions(run.report(segment=number).to_dict()) for number in (None, 1, -1)] == [50, 20, 30]
    with pytest.raises(XlalensError, match="1 to 2"):
        run.report(segment=3)


def test_percentiles_show_a_restart_that_larger_counts_hide(chance):
    first = train(chance, 20, every=20)[1]
    second = train(chance, 30, every=30, compiles=(0, 1), typical=50 * MS)[1]
    assert executions(report(first + second)) == 50


def test_clearing_before_a_longer_epoch(chance):
    process, first = train(chance, 10, every=10)
    process.clear()
    document = report(first + train(chance, 30, every=30, compiles=(), process=process)[1])
    assert (executions(document), document["summary"]["processes"], document["summary"]["steps"]["median"]) == (
        40,
        1,
        40,
    )


def two_epochs(chance, steps, typical, compiles, header, clears=True):
    """A report after each epoch, and every execution's time."""
    process, reports, samples = Process(), [], []
    for count, time, compile_times in zip(steps, typical, compiles, strict=True):
        times = [int(time * MS * chance.uniform(0.9, 1.1)) for _ in range(count)]
        for execute, compile in zip_longest(times, compile_times):
            process.step(execute, compile and compile * MS)
        samples += times
        process.reports = len(samples) - 1
        reports.append(process.report(header))
        if clears:
            process.clear()
    return reports, samples


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("chunk_size", [300, 1 << 20])
@pytest.mark.parametrize(
    ("steps", "typical", "compiles"),
    [
        ((20, 30), (10, 30), ((), ())),
        ((100, 101), (10, 30), ((), ())),
        ((900, 1100), (10, 30), ((), ())),
        ((2000, 2100), (10, 30), ((), ())),
        ((2000, 2002), (10, 11), ((), ())),
        ((100, 900), (10, 8), ((), ())),
        ((2000, 6000), (10, 10), ((950,), (900, 990))),
    ],
)
def test_a_clear_after_which_every_count_rises(chance, steps, typical, compiles, header, chunk_size):
    reports, samples = two_epochs(chance, steps, typical, compiles, header)
    document = read(reports, chunk_size=chunk_size).report().to_dict()
    metric = document["metrics"]["ExecuteTime"]
    assert (metric["count"], metric["total"], document["problems"]) == (len(samples), sum(samples), [])
    assert metric["percentiles"]["50"]["value"] <= max(samples)


@pytest.mark.parametrize("first", [1, 20, 1000, 3000])
@pytest.mark.parametrize("second", [1, 2, 30, 1000, 3000])
@pytest.mark.parametrize("typical", [3, 10, 30])
def test_a_change_of_pace_is_no_clear(chance, first, second, typical):
    reports, samples = two_epochs(chance, (first, second), (10, typical), ((950,), (900,)), False, clears=False)
    document = report(reports)
    assert (executions(document), len(document["segments"])) == (len(samples), 1)


def test_recompiling_shows_through_a_clear_at_each_step(chance):
    process, reports = Process(), []
    for _ in range(20):
        reports += train(chance, 1, header=False, process=process)[1]
        process.clear()
    assert (executions(report(reports)), warnings(report(reports))) == (20, ["recompiling"])


def test_counters_that_are_cleared_alone_add_up(chance):
    process, first = train(chance, 20, every=20)
    process.counters.clear()
    document = report(first + train(chance, 8, every=8, compiles=(), process=process)[1])
    assert (len(document["segments"]), executions(document)) == (1, 28)
    assert (document["counters"]["MarkStep"], document["counters"]["xla::add"]) == (28, 84)


@pytest.mark.parametrize("compiles", [(0,), (0, 1, 7), range(99)])
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("restarts", [1, 2])
def test_processes_that_report_in_turn(chance, compiles, header, restarts):
    text, samples = [], []
    for _ in range(restarts):
        runs = [train(chance, 25, header=header, compiles=compiles) for _ in range(4)]
        samples += [sample for process, _ in runs for sample in process.samples["ExecuteTime"]]
        for turn in zip(*(reports for _, reports in runs), strict=True):
            text += chance.sample(turn, 4)
    document = report(text)
    metric = document["metrics"]["ExecuteTime"]
    assert (metric["count"], metric["total"]) == (len(samples), sum(samples))
    assert metric["percentiles"]["50"]["low"] <= percentile(samples, 50) <= metric["percentiles"]["50"]["high"]
    assert "in turn" in document["notes"][0]


@pytest.mark.parametrize("at", [-1, 10])
def test_one_process_in_two_files_counts_once(chance, at):
    _, reports = train(chance, 20)
    document = report({"job/metrics.txt.0": reports, "job/train.log": reports[at].split("\n", 1)[1]})
    assert (ids(document), executions(document), document["counters"]["MarkStep"]) == (["main"], 20, 20)


def test_rotated_files_are_one_series(chance):
    _, reports = train(chance, 20)
    assert report({"run.log": reports[10:], "run.log.1": reports[:10]})["metrics"] == report(reports)["metrics"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["logs/worker-10/m.txt", "logs/worker-2/m.txt"], ["2", "10"]),
        (["node1/w-3.log", "node1/rank04.log"], ["3", "4"]),
        (["node1/alpha.log", "node1/beta.log"], ["alpha", "beta"]),
        (["out/0/stdout.log", "out/1/stdout.log"], ["0", "1"]),
        (["m.txt.0", "m.txt.1"], ["main"]),
    ],
)
def test_ids_from_paths(chance, names, expected):
    document = report({name: train(chance, 5)[1] for name in names})
    assert (ids(document), executions(document)) == (expected, 10)


def test_a_metrics_file_beside_the_pod_log_that_repeats_it(chance):
    outputs = ["".join(train(chance, 5)[1]) for _ in range(2)]
    run = read({"metrics.txt": outputs[1], "pod.log": xla_dist(chance, outputs)})
    assert (ids(run.report().to_dict()), executions(run.report().to_dict())) == (["0", "1"], 10)
    assert ids(run.report(worker="1").to_dict()) == ["1"]
    with pytest.raises(XlalensError, match="has: 0 and 1"):
        run.report(worker="7")

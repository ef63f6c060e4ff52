"""Findings on simulated logs of real training code. tests/live/test_live_training.py runs the real thing."""

import pytest
from helpers import cli, read, report, warnings
from printer import MS, train
from test_recompiles import jax_compile

LIB = "/opt/venv/lib/python3.11/site-packages"
SYNC = f"sync ({LIB}/torch_xla/torch_xla.py:87)"
OWN = "fit (/srv/job/train.py:9)"
TRAIN = (SYNC, f"train ({LIB}/transformers/trainer.py:2618)", OWN)
EVALUATE = (SYNC, f"evaluate ({LIB}/transformers/trainer.py:4675)", OWN)
MASK = (f"prepare ({LIB}/transformers/masking_utils.py:255)",)
DYNAMO = (f"optimized_mod ({LIB}/torch_xla/_dynamo/dynamo_bridge.py:552)",)


def executed(key, frames=(SYNC, OWN), inputs=20):
    trigger = "user torch_xla.sync" if frames[0] == SYNC else "most likely user code trying to access tensor value"
    lines = ["Execution Cause", f"  {trigger}", f"  Graph Hash: {key:x}", f"  Number of Graph Inputs: {inputs}"]
    return "".join(f"Execution Analysis: {line}\n" for line in [*lines, *(f"  {frame}" for frame in frames)])


def dumped(key, length, frames, inputs=1):
    nodes = [f"  %{n} = s64[4,{length if n == 0 else 1}]{{1,0}} xla::device_data()" for n in range(inputs)]
    body = "\n".join(["IR {", *nodes, "  %99 = s64[] aten::sum(%0), ROOT=0", "}"])
    stack = "".join(f"  {frame}\n" for frame in frames)
    return f"[Schedule]\nTensorsGraphInfo:\n{stack}\n## BEGIN_GRAPH\n{body}\n\nGraph Hash: {key:x}\n\n## END_GRAPH\n\n"


def finding(log, rule):
    (found,) = (each for each in read(log).report().findings if each.rule == rule)
    return found


def test_the_parts_of_one_job_are_no_recompiles():
    """Accumulation's four graphs, a short last batch's two, and evaluation's two, all from one line."""
    cycle = [executed(1, TRAIN, 17), executed(2, TRAIN, 21), executed(3, TRAIN, 37)]
    late = [executed(5, TRAIN, 17), executed(6, TRAIN, 21), executed(7, EVALUATE, 12), executed(8, EVALUATE, 2)]
    run = read([executed(4, TRAIN, 29), *cycle * 8, *late])
    assert ([site.phase for site in run.recompiles().sites], run.report().findings) == (["warm-up"], [])


def test_graphs_that_each_differ_in_kind_are_still_found():
    (site,) = read([executed(n, inputs=10 + n % 9) for n in [*range(1, 10)] * 3]).recompiles().sites
    assert site.phase == "lasting"


@pytest.mark.parametrize(("late", "expected"), [((25, 50), []), (range(8, 60, 7), ["recompiling"])])
def test_a_first_log_or_evaluation_is_a_one_off_in_the_metrics(chance, late, expected):
    def burst(process, step):
        if step in late:
            process.add("CompileTime", *[900 * MS] * 6)

    document = report(train(chance, 60, compiles=(0, 1), each_step=burst)[1])
    assert [rule for rule in warnings(document) if rule != "compile-bound"] == expected
    assert document["summary"]["warm_up_step"] == (None if expected else 2)


def test_graphs_decide_for_their_process_and_metrics_for_the_others(chance):
    growing = "".join(train(chance, 60, compiles=range(0, 60, 3))[1])
    lasting = read(growing + executed(1) * 60)
    (site,) = lasting.recompiles().lasting
    assert (site.cost, site.cause) == (finding(growing + executed(1) * 60, "recompiling").cost, "not-shown")
    parts = [executed(n, (SYNC, f"part (/srv/job/train.py:{n})")) for n in range(1, 21)]
    healthy = read([growing, *parts])
    assert not healthy.recompiles().lasting and "recompiling" not in warnings(healthy.report().to_dict())
    assert healthy.report().summary.warm_up != "ongoing"


def test_trainer_is_told_to_pad_to_a_multiple_and_the_count_includes_its_other_graphs():
    lengths = [40, 61, 33, 50, 57, 45]
    log = [dumped(n, length, TRAIN, 12) + dumped(100 + n, length, (*MASK, OWN)) for n, length in enumerate(lengths, 1)]
    (site,) = read([*log, dumped(999, 8, EVALUATE, 3)]).recompiles().sites
    # Multiples of 8 would leave 40, 48, 56 and 64. Those of 16 leave two sizes, for two graphs each, and evaluation's.
    assert "pad_to_multiple_of=16" in site.advice and (site.padding.buckets, site.padding.compiles) == ([48, 64], 5)


def test_a_sequence_that_grows_is_a_shape_change_among_new_ops():
    log = [dumped(n, 5 + n, (OWN,)) + dumped(100 + n, 1, (OWN,), 10 + n) for n in range(1, 8)]
    (site,) = read(log).recompiles().sites
    assert (site.cause, site.pattern) == ("shape", "growing") and "static cache" in site.advice


def test_a_loop_that_never_syncs():
    reads = [executed(n, (OWN,), 8 * n) for n in range(1, 8)]
    assert warnings(report(reads)) == ["missing-sync"]
    assert "missing-sync" not in warnings(report([block + executed(99) for block in reads]))


def test_a_read_at_each_optimizer_step_is_told_from_logging():
    def rules(*cycle):
        return warnings(report(list(cycle) * 10))

    first, later, reading, rest = executed(1, inputs=8), executed(2, inputs=12), executed(3, (OWN,)), executed(4)
    assert rules(first, later, later, reading, rest) == ["host-sync"]
    assert rules(later, later, later, reading, rest) == []


def test_a_librarys_read_is_put_at_the_users_line_with_its_option():
    found = finding([executed(1, MASK, 1) + executed(2, TRAIN)] * 8, "host-sync")
    assert "/srv/job/train.py:9, through transformers/masking_utils.py" in found.message
    assert 'attn_implementation="eager"' in found.advice


def test_dynamos_own_sync_is_no_read_and_its_reason_names_the_function():
    assert warnings(report([executed(1, DYNAMO) + executed(2)] * 8)) == []
    said = "[0/8]    function: 'forward' (/srv/job/model.py:17)\n[0/8]    last reason: 0/7: tensor 'x' size mismatch\n"
    for log in (said, [*(executed(n, DYNAMO) for n in range(1, 9)), said]):
        (site,) = read(log).recompiles().lasting
        assert (site.where, site.cause) == ("/srv/job/model.py:17", "shape") and "size mismatch" in site.message


def test_the_stages_of_a_dump_are_one_compile():
    def module(size, stage):
        return f"HloModule jit_f, stage={stage}\n\nENTRY e {{\n  ROOT p = f32[{size}] parameter(0)\n}}\n"

    stages = ("after_codegen", "before_optimizations", "cpu_after_optimizations")
    files = {f"module_000{n}.jit_f.cl_7.{stage}.txt": module(8 * n, stage) for n in (1, 2) for stage in stages}
    result = read(files).recompiles()
    assert (result.graphs, result.sites[0].cause) == (2, "shape")


def test_jax_counts_tracing_and_lowering_but_not_a_nested_trace_twice():
    stages = (
        "Finished tracing inner for jit in 0.25 sec\nFinished tracing step for jit in 1.0 sec\n"
        "Finished jaxpr to MLIR module conversion jit(step) in 2.0 sec\n"
    )
    (site,) = read([stages + jax_compile(n, "") for n in (1, 2)]).recompiles().sites
    assert site.cost == 3_500_000_002


def test_all_lists_every_place():
    log = "".join(executed(10 * n + k, (SYNC, f"f (/srv/job/a.py:{n})")) for n in range(1, 7) for k in (1, 2))
    assert [cli("recompiles", "-", *flags, input=log).stdout.count("compiled 2") for flags in ([], ["--all"])] == [3, 6]


def test_xlas_alarms():
    folding, slow = "Constant folding an instruction is taking > 1s:\n", "[Compiling module jit_f] Very slow compile?\n"
    ended = [folding, "The operation took 7.5s\n", folding, slow, "The operation took 1h2m3.5s\n", slow]
    found = finding(ended, "slow-compile")
    assert found.cost == 3723.5e9 and "jit_f" in found.message and "1 instruction took 7.5 s" in found.message
    assert "had not ended" in finding(slow, "slow-compile").message


@pytest.mark.parametrize(
    ("shape", "said", "severity"), [("bf16[4096,1024]", "8 MiB", "warning"), ("f32[8]", "32 B", "info")]
)
def test_resharding(shape, said, severity):
    line = f"Involuntary full rematerialization. {'It is long. ' * 20}for HLO operation: %copy.1 = {{}}{{{{0}}}} copy(%p)\n"
    found = finding([line.format("f32[2]"), line.format(shape)], "resharding")
    assert said in found.message and "2 places" in found.message and found.severity == severity


MISS = "PERSISTENT COMPILATION CACHE MISS for 'jit_step' with key 'k'\n"


@pytest.mark.parametrize(
    ("why", "expected"),
    [("", ["info"]), ("it uses host callbacks", ["warning"]), ("it took < 1.00 seconds to compile (0.50s)", [])],
)
def test_a_cache_that_misses(why, expected):
    reason = f"Not writing persistent cache entry for 'jit_step' because {why}\n" if why else ""
    findings = read([MISS, reason, jax_compile(1, "")]).report().findings
    assert [each.severity for each in findings if why in each.message] == expected


def test_a_cache_that_is_on_is_not_advised(chance):
    def slow(cached):
        def each_step(process, step):
            if not step:
                process.add("CompileTime", 400_001 * MS)
                if cached:
                    process.count("PersistentCacheMiss")

        return {each.rule: each.advice for each in read(train(chance, 60, each_step=each_step)[1]).report().findings}

    assert "initialize_cache" in slow(False)["slow-compile"] and "cache-miss" not in slow(False)
    assert "initialize_cache" not in "".join(slow(True).values()) and "cache-miss" in slow(True)


@pytest.mark.parametrize(("devices", "spec", "expected"), [(4, "", ["unsharded"]), (4, "'data',", []), (1, "", [])])
def test_unsharded(devices, spec, expected):
    mapping = ", ".join(
        f"NamedSharding(mesh=Mesh('data': {devices}), spec=PartitionSpec({each}))" for each in ("", spec)
    )
    types = "ShapedArray(float32[1024,1024]), ShapedArray(int32[8])"
    assert (
        warnings(report(f"Compiling jit(f) with global shapes and types ({types}). Argument mapping: ({mapping}).\n"))
        == expected
    )

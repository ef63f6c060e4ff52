"""Every command sees the same run, however its log is laid out."""

import json
import random
import re
import shlex
from dataclasses import asdict

import pytest
from helpers import SAMPLES, cli, cli_json, read
from pod_simulator import CULPRITS, CUSTOM_PREFIX, traceback
from pod_simulator import simulate as simulate_pod
from run_simulator import LAYOUTS, SECONDS_A_STEP, simulate

import xlalens
from xlalens.parsing.catalogue import loader


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(6))
def test_one_run_in_every_layout(layout, seed):
    job = simulate(random.Random(seed))
    run = read(LAYOUTS[layout](job), chunk_size=[1 << 20, 1500][seed % 2])
    report, postmortem = run.report(), run.postmortem()
    assert [attempt.steps for attempt in report.attempts] == [len(steps) for steps in job.attempts]
    assert report.summary.steps.median == job.attempts[-1].stop
    assert report.summary.step_time.median == pytest.approx(SECONDS_A_STEP * 1e9, rel=0.01)
    assert (report.findings, report.problems) == ([], [])
    assert run.table("workers")["slot"].nunique() == job.workers
    assert (len(postmortem.attempts), postmortem.cause.kind) == (len(job.attempts), "device-oom")
    (worker,) = postmortem.cause.workers
    assert re.findall(r"\d+", worker)[-1] == str(job.culprit)


@pytest.mark.parametrize("launcher", ["torchrun", "gcloud", "kubectl"])
def test_renaming_every_signature_changes_nothing(tmp_path, launcher):
    entries = [asdict(each) | {"name": f"renamed-{each.name}"} for each in loader.built_in().signatures]
    tables = ("".join(f"{key} = {json.dumps(value)}\n" for key, value in entry.items()) for entry in entries)
    (tmp_path / "renamed.toml").write_text("".join(f"[[signature]]\n{table}" for table in tables))
    for seed, kind in enumerate(CULPRITS):
        files = simulate_pod(random.Random(seed), launcher, kind, 4).files
        # The user's entries are tried first, so these take every line from ours.
        ours, renamed = (read(files, signatures=each).postmortem() for each in ([], [str(tmp_path / "renamed.toml")]))
        assert json.dumps(renamed.to_dict()).replace("renamed-", "") == json.dumps(ours.to_dict()), kind


def test_a_users_signature_may_have_any_name(tmp_path):
    def cause(name):
        entry = f'[[signature]]\nname = "{name}"\nrole = "cause"\nkind = "exception"\npattern = "lease expired"\n'
        (tmp_path / "own.toml").write_text(f'{entry}summary = "lost its lease"\n')
        log = "".join(f"[rank1]: {line}\n" for line in [*traceback("KeyError: 3"), "lease expired"])
        return read(log, signatures=[str(tmp_path / "own.toml")]).postmortem().cause

    assert cause("abort") == cause("lease")


@pytest.mark.parametrize(
    ("command", "path", "options"),
    [
        ("report", "pod-slow-worker.log.gz", {"skip_steps": 5, "worker": "2"}),
        ("report", "failed/torchrun-hang.log", {"attempt": 1}),
        ("postmortem", "failed/torchrun-exception.log", {}),
        ("recompiles", "ragged", {}),
    ],
)
def test_the_api_and_the_commands_give_equal_documents(command, path, options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    from_api = getattr(xlalens.load(SAMPLES / path), command)(**options).to_dict()
    assert json.loads(json.dumps(from_api)) == cli_json(command, SAMPLES / path, *flags)


def test_compare_takes_a_baselines_skipped_steps(tmp_path):
    log, baseline = SAMPLES / "healthy.log.gz", tmp_path / "baseline.json"
    baseline.write_text(json.dumps(cli_json("report", log, "--skip-steps", 5)))
    comparison = xlalens.compare(baseline, log)
    assert comparison.regressions(over=0) == []
    assert json.loads(json.dumps(comparison.to_dict())) == cli_json("compare", baseline, log)


def test_the_next_command_keeps_the_prefix(tmp_path):
    pod = simulate_pod(random.Random(1), "custom", "exception", 3)
    (tmp_path / "run.log").write_text(pod.files["run.log"])
    command = xlalens.load(tmp_path / "run.log", prefix=CUSTOM_PREFIX).postmortem().next_command
    done = cli(*shlex.split(command)[1:])
    assert (done.returncode, "KeyError" in done.stdout, " | " in done.stdout) == (0, True, False)

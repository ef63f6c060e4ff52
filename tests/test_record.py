import json
import os
import platform
import signal
import subprocess
import sys

import pytest
from helpers import cli, read

import xlalens


def record(folder, code, *flags):
    return cli("record", "--to", folder / "run", *flags, "--", sys.executable, "-c", code)


def test_output_passes_through_and_is_kept_and_reported(tmp_path):
    code = "import os, sys; print('completed step: 0, seconds: 1.5'); print(os.environ['JAX_LOG_COMPILES'], file=sys.stderr)"
    done = record(tmp_path, code)
    assert done.returncode == 0 and done.stdout.startswith("completed step") and done.stderr.startswith("1\n")
    assert "StepTime" in done.stdout
    assert {"completed step: 0, seconds: 1.5", "1"} < set((tmp_path / "run/output.log").read_text().splitlines())
    assert "not empty" in record(tmp_path, code).stderr


@pytest.mark.parametrize(
    ("code", "status", "says"),
    [
        ("{}['labels']", 1, "KeyError"),
        ("import os; os.kill(os.getpid(), 9)", 137, "SIGKILL"),
        ("raise SystemExit(7)", 7, "exited with status 7"),
    ],
)
def test_a_failed_job_keeps_its_status_and_gets_a_postmortem(tmp_path, code, status, says):
    done = record(tmp_path, code)
    assert done.returncode == status and says in done.stdout


def test_a_job_with_nothing_to_report_keeps_its_status(tmp_path):
    assert record(tmp_path, "print('hello')").returncode == 0
    assert cli("record", "--to", tmp_path / "other", "--", "no-such-program").returncode == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signals_are_forwarded(tmp_path, number):
    code = f"import signal, sys, time; signal.signal({int(number)}, lambda *_: sys.exit(42)); print('ready'); [time.sleep(0.1) for _ in range(900)]"
    command = [sys.executable, "-m", "xlalens", "record", "--to", tmp_path, "--", sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
        process.communicate(timeout=50)
    assert process.returncode == 42


def test_a_job_that_only_prints_steps_gets_the_whole_account(tmp_path):
    code = "import time; time.sleep(1)\nfor n in range(1, 9): time.sleep(0.1); print(f'step {n} loss 2.5')"
    record(tmp_path, code)
    steps = "".join(f"step {n} loss 2.5\n" for n in range(1, 9))
    assert (tmp_path / "run/output.log").read_text() == f"{steps}xlalens record: the job exited with status 0\n"
    for path in ("run", "run/output.log"):
        result = xlalens.load(tmp_path / path).goodput()
        # A sleep takes at least as long as it was asked to.
        assert (result.steps, result.wall >= 1.8e9, result.time.startup > 0, result.problems) == (8, True, True, [])


def test_each_drawing_of_a_bar_has_its_own_time():
    output = b"a\n\rstep 1 loss 2.0\rstep 2 loss 2.0\r\nstep 3 loss 2.0\n"
    times = "".join(
        f"{end} 2025-03-09T14:00:{second:02}Z\n" for end, second in [(0, 0), (2, 5), (18, 7), (34, 9), (52, 11)]
    )
    run = read({"run/output.log": output, "run/output.log.times": times})
    steps = run.table("steps")
    assert (list(steps["time"] // 10**9 % 60), list(steps["line"]), run.goodput().wall) == ([7, 9, 11], [2, 2, 3], 11e9)


def test_the_command_and_settings_are_kept_without_secrets(tmp_path):
    settings = os.environ | {"XLA_USE_BF16": "1", "TPU_API_TOKEN": "hunter2hunter2", "HOME_TOWN": "x"}
    cli(
        "record",
        "--to",
        tmp_path / "run",
        "--",
        sys.executable,
        "-c",
        "pass",
        "--hf_token",
        "hunter2hunter2",
        env=settings,
    )
    text = (tmp_path / "run/xlalens-record.json").read_text()
    kept = json.loads(text)
    assert (kept["status"], kept["versions"]["python"]) == (0, platform.python_version())
    assert (kept["settings"]["XLA_USE_BF16"], "hunter2" in text, "HOME_TOWN" in text) == ("1", False, False)
    assert kept["command"].endswith("-c pass --hf_token ***")


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWNER = 'the user'")
    job = [sys.executable, "-c", "import sitecustomize; print(sitecustomize.OWNER)"]
    done = cli("record", "--to", tmp_path / "run", "--", *job, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.stdout.startswith("the user\n")


def test_a_failed_job_still_gets_its_performance_answer(tmp_path):
    done = record(tmp_path, "for n in range(9): print(f'completed step: {n}, seconds: 1.5')\n{}['labels']")
    assert (done.returncode, "KeyError" in done.stdout, "StepTime" in done.stdout) == (1, True, True)
    assert "XLA_METRICS_FILE" not in done.stdout and "ends in an error" not in done.stdout

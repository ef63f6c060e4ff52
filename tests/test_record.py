import signal
import subprocess
import sys

import pytest
from helpers import cli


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
        ("raise SystemExit(7)", 7, "no message"),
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

"""Simulated runs of a two-pod job, as Cloud Logging exports them."""

import json
from datetime import datetime, timedelta

KILLED, RAISED = "killed", "raised"
STEPS = 20


def export(day, hosts, failure=None, step_seconds=2.0, job=None):
    """The first of the hosts fails, one second after the last step. The run starts at noon on a day of March 2025."""
    job, start, records = job or f"job{day}", datetime(2025, 3, 1, 12) + timedelta(days=day - 1), []

    def say(seconds, pod, text):
        records.append(
            {
                "timestamp": f"{start + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S.%fZ}",
                "textPayload": text,
                "resource": {"labels": {"pod_name": f"{job}-slice-job-0-{pod}-abcde"}},
                "labels": {"compute.googleapis.com/resource_name": hosts[pod]},
            }
        )

    for step in range(STEPS + 1):
        for pod in range(len(hosts)):
            line = f"completed step: {step}, seconds: {step_seconds}, TFLOP/s/device: 1.0, Tokens/s/device: 1.0, total_weights: 8, loss: 2.0"  # fmt: skip
            say(step * step_seconds, pod, line if step else "starting")
    end = STEPS * step_seconds + 1
    if failure == RAISED:
        say(end, 0, f'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\nValueError: bad shard {day}')  # fmt: skip
    if failure:
        say(end, 0, f"EXIT_CODE={137 if failure == KILLED else 1}")
    else:
        for pod in range(len(hosts)):
            say(end, pod, "EXIT_CODE=0")
    return "".join(f"{json.dumps(record)}\n" for record in records)


def write_month(folder, days=20):
    """`bad` is killed in each of its runs, on every fifth day. On days 3 and 13, the job raises."""
    folder.mkdir(exist_ok=True)
    for day in range(1, days + 1):
        hosts = ["bad" if day % 5 == 0 else f"n{day % 4}", f"n{(day + 1) % 4}"]
        failure = KILLED if day % 5 == 0 else RAISED if day in (3, 13) else None
        (folder / f"train-{day}.jsonl").write_text(export(day, hosts, failure, 2.0 if day < 11 else 3.0))
    return folder

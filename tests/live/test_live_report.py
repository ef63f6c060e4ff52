"""Reports of real torch_xla runs, held to the runtime's own raw samples."""

import json
import os
import subprocess
import sys

import pytest
from helpers import SAMPLES, warnings
from printer import percentile

import xlalens


@pytest.mark.parametrize(
    ("problem", "expected", "settings"),
    [
        ("none", [], {}),
        ("ragged", ["recompiling"], {}),
        ("item", ["host-sync"], {}),
        ("fallback", ["cpu-fallback"], {"XLA_METRICS_PERCENTILES": "0.25:0.5:0.9:0.999"}),
    ],
)
def test_figures_match_metric_data(tmp_path, problem, expected, settings):
    logs = tmp_path / "logs"
    logs.mkdir()
    with open(logs / "train.log", "w") as output:
        command = [sys.executable, SAMPLES / "job.py", problem, "--steps", "16", "--truth", tmp_path / "truth.json"]
        subprocess.run(
            command,
            env=os.environ | settings | {"XLA_METRICS_FILE": str(logs / "metrics.txt")},
            stdout=output,
            check=True,
        )
    truth = json.loads((tmp_path / "truth.json").read_text())
    for source in (logs, logs / "train.log"):
        document = xlalens.load(source).report(percentiles=[10, 50, 75, 90, 99]).to_dict()
        assert (warnings(document), document["problems"]) == (expected, [])
        timers = {name: metric for name, metric in document["metrics"].items() if metric["unit"] == "ns"}
        assert {"CompileTime", "ExecuteTime", "TransferToDeviceTime"} <= timers.keys()
        for name, metric in timers.items():
            count, total, samples = truth[name]
            assert (metric["count"], metric["total"]) == (count, total), name
            if count == len(samples):
                values = [value for _, value in samples]
                for key, found in metric["percentiles"].items():
                    assert found["low"] <= percentile(values, float(key)) <= found["high"], (name, key)
                assert metric["percentiles"]["50"]["low"] == metric["percentiles"]["50"]["high"], name

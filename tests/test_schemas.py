import json

import jsonschema
import pytest
from helpers import SAMPLES, cli
from schemas import FOLDER, RESULTS, schema

DUMP = "ragged/graphs.txt.0.gz"
COMMANDS = [
    ("report", "report pod-slow-worker.log.gz"),
    ("report", "report failed/jax-killed"),
    ("postmortem", "postmortem failed/torchrun-exception.log"),
    ("postmortem", "postmortem healthy.log.gz"),
    ("recompiles", "recompiles ragged"),
    ("hlo-stats", "hlo stats ragged"),
    ("hlo-diff", f"hlo diff {DUMP} {DUMP} --modules 1,2"),
    ("hlo-extract", "hlo extract ragged --to {}"),
    ("compare", "compare healthy.log.gz fallback.log.gz"),
    ("check", "check item.log.gz --budget host_syncs=0,step_p50=1s,compiles_per_step=0.5"),
    ("lines", "lines item.log.gz:9"),
]


def published(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


@pytest.mark.parametrize(("name", "command"), COMMANDS)
def test_documents_follow_their_published_schema(name, command, tmp_path):
    document = json.loads(
        cli(*command.format(tmp_path).split(), "--format", "json", cwd=SAMPLES).stdout, parse_constant=pytest.fail
    )
    jsonschema.validate(document, published(name))


@pytest.mark.parametrize("name", RESULTS)
def test_the_published_schema_is_current(name):
    assert published(name) == schema(name), "Keys are kept for good. If you only added some, run tests/schemas.py."

import json

import jsonschema
import pytest
from helpers import ROOT, SAMPLES, cli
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
    ("explain", "explain failed/torchrun-exception.log"),
    ("goodput", "goodput restarts.log.gz"),
    ("hlo-memory", "hlo memory ragged"),
    ("runs", "runs failed"),
]


def published(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


@pytest.mark.parametrize(("name", "command"), COMMANDS)
def test_documents_follow_their_published_schema(name, command, tmp_path):
    document = json.loads(
        cli(*command.format(tmp_path).split(), "--format", "json", cwd=SAMPLES).stdout, parse_constant=pytest.fail
    )
    jsonschema.validate(document, published(name))


def keys_of(value, path=()):
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in {(*path, key), *keys_of(item, (*path, key))}}
    return {found for item in value for found in keys_of(item, path)} if isinstance(value, list) else set()


@pytest.mark.parametrize("name", ["explain", "goodput", "hlo-memory", "runs"])
def test_no_key_of_a_stored_document_is_lost(name):
    stored = json.loads((ROOT / f"tests/stored/{name}-1.json").read_text())
    assert keys_of(stored) <= keys_of(
        json.loads(cli(*dict(COMMANDS)[name].split(), "--format", "json", cwd=SAMPLES).stdout)
    )


@pytest.mark.parametrize("name", RESULTS)
def test_the_published_schema_is_current(name):
    assert published(name) == schema(name), "Keys are kept for good. If you only added some, run tests/schemas.py."

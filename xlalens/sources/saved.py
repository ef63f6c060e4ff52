"""Reads the JSON reports that users keep as baselines."""

import json
import os
import re
from typing import Any

from xlalens.model.common import XlalensError
from xlalens.sources.decoding import LARGEST_DOCUMENT, READ_ERRORS, Blocks, decode, read_blocks
from xlalens.sources.paths import reason

_OBJECT = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"')
#: How xlalens opens a report, and how one opens whose keys were sorted.
_USUAL_OPENING = re.compile(_OBJECT.pattern + rb'(?:schema|attempts|counters|problems|summary)"\s*:')


def read_saved(path: str) -> Any:
    """The document, or None if the path is not a file of xlalens's JSON: one object with a `schema`, in any place."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            text = decode(Blocks(read_blocks(file)))
            if not _OBJECT.match(text.head) or _goes_on_after_value(text.head):
                return None
            document = json.loads(_start_of(text))
    except READ_ERRORS as error:
        raise XlalensError(f"{path} can't be read: {reason(error)}.") from None
    except (ValueError, RecursionError) as error:
        if not _USUAL_OPENING.match(text.head):
            return None
        raise XlalensError(f"{path}:{getattr(error, 'lineno', 1)}: the saved report is not valid JSON.") from None
    return document if "schema" in document or _USUAL_OPENING.match(text.head) else None


def _goes_on_after_value(head: bytes) -> bool:
    """As a log of JSON lines does."""
    text = head.decode("utf-8-sig", "replace").strip()
    try:
        return json.JSONDecoder().raw_decode(text)[1] < len(text)
    except ValueError:
        return False


def _start_of(text: Blocks) -> bytearray:
    data = bytearray()
    for block in text:
        data += block
        if len(data) > LARGEST_DOCUMENT:
            break
    return data

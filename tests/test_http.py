"""A URL gives what the local file gives, whatever its server makes of a range."""

import gzip
import re
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import read_path
from printer import train

from xlalens.sources.remote import read_range

pytest.importorskip("aiohttp")


class IgnoresRanges(SimpleHTTPRequestHandler):
    """As `python -m http.server` does."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.asked.append(self.headers["Range"])
        self.answer()

    def answer(self):
        super().do_GET()


class GivesNoLength(IgnoresRanges):
    def send_header(self, keyword, value):
        if keyword != "Content-Length":
            super().send_header(keyword, value)


class ServesRanges(IgnoresRanges):
    def answer(self):
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        body = Path(self.translate_path(self.path)).read_bytes()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving(folder, handler):
    """Yields the folder's URL, and the range of each request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.asked
        finally:
            server.shutdown()


@pytest.fixture
def folder(tmp_path, chance):
    text = "".join(train(chance, 300)[1]).encode()
    (tmp_path / "run.log").write_bytes(text)
    (tmp_path / "run.log.gz").write_bytes(gzip.compress(text, 0))
    with zipfile.ZipFile(tmp_path / "run.zip", "w") as archive:
        archive.writestr("run.log", text)
    return tmp_path


@pytest.mark.parametrize("handler", [IgnoresRanges, GivesNoLength, ServesRanges])
@pytest.mark.parametrize("name", ["run.log", "run.log.gz", "run.zip"])
def test_a_url_gives_what_the_file_gives(folder, handler, name):
    with serving(folder, handler) as (url, asked):
        document = read_path(f"{url}/{name}", chunk_size=50_000).report().to_dict()
    assert document["metrics"]["ExecuteTime"]["count"] == 300
    assert repr(document).replace(url, str(folder)) == repr(read_path(folder / name).report().to_dict())
    assert all(asked) if handler is ServesRanges else len(asked) <= 3


@pytest.mark.parametrize(("handler", "stop"), [(IgnoresRanges, 20), (ServesRanges, 10**9)])
def test_a_range_of_another_length_is_an_error(folder, handler, stop):
    with serving(folder, handler) as (url, _), pytest.raises(OSError, match="were asked for"):
        read_range(f"{url}/run.log", 10, stop)

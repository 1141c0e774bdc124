"""Downloads, from a server of the test's own."""

import hashlib
import http.server
import io
import tarfile
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, file_download

from cbmlib.kit.data.catalog import CATALOG, find_folder, is_present
from cbmlib.kit.data.download import Archive, install
from cbmlib.kit.data.source import MissingInput


@pytest.fixture
def server(monkeypatch):
    """Serves one archive. The first `cut` answers break off, and those after `stall` never come."""
    monkeypatch.setattr(file_download, "time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 100)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    buffer, ended = io.BytesIO(), threading.Event()
    with tarfile.open(fileobj=buffer, mode="w") as tape:
        tape.addfile(tarfile.TarInfo("set/file"))
    state = SimpleNamespace(cut=0, stall=99, ranges=True, requests=[], body=buffer.getvalue())

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.headers)
            if len(state.requests) > state.stall:
                ended.wait()
                return
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * state.ranges
            rest = state.body[start:]
            self.send_response(416 if not rest else 206 if start else 200)
            self.send_header("Content-Length", str(len(rest)))
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(state.body) - 1}/{len(state.body)}")
            self.end_headers()
            self.wfile.write(rest[:1000] if len(state.requests) <= state.cut else rest)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{httpd.server_port}/set.tar?download=1"
        state.archive = Archive(url, hashlib.md5(state.body).hexdigest())
        yield state
        ended.set()
        httpd.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_goes_on_and_sends_no_token(tmp_path, server, monkeypatch, ranges):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    (tmp_path / "set.tar").write_bytes(server.body[:50])
    server.cut, server.ranges = 1, ranges
    install((server.archive,), tmp_path / "set")
    assert (tmp_path / "set/file").exists()
    assert [headers["Range"] for headers in server.requests] == [None, "bytes=1000-"]
    assert not any("made-up" in str(headers) or "Authorization" in headers for headers in server.requests)


def test_a_stalled_download_times_out_and_the_next_command_resumes_it(tmp_path, server, monkeypatch):
    (tmp_path / "set.tar.partial").write_bytes(server.body[:700])
    server.stall = 0
    with monkeypatch.context() as patch, pytest.raises(MissingInput, match=r"by hand .* at .*set\.tar$"):
        patch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.05)
        install((server.archive,), tmp_path / "set")
    assert not (tmp_path / "set").exists() and not (tmp_path / "set.tar").exists()
    server.stall = 99
    install((server.archive,), tmp_path / "set")
    assert (tmp_path / "set/file").exists() and server.requests[-1]["Range"] == "bytes=700-"


@pytest.mark.parametrize("size", [700, 20_000])
def test_the_start_of_another_file_is_not_built_on(tmp_path, server, size):
    (tmp_path / "set.tar.partial").write_bytes(b"x" * size)
    install((server.archive,), tmp_path / "set")
    assert (tmp_path / "set.tar").read_bytes() == server.body


def test_a_changed_archive_is_refused_and_one_put_there_by_hand_is_used(tmp_path, server):
    entry = replace(CATALOG["food101"], folders=("set",), archives=(server.archive,))
    right, server.body = server.body, b"an error page"
    with pytest.raises(MissingInput, match="incomplete or changed"):
        find_folder(entry, tmp_path)
    assert not list(tmp_path.glob("set*")) and not is_present(entry, tmp_path)
    (tmp_path / "set.tar").write_bytes(right)
    assert is_present(entry, tmp_path)
    assert (find_folder(entry, tmp_path) / "file").exists() and len(server.requests) == 2

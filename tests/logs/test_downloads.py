"""Downloads, against a server on loopback."""

import hashlib
import io
import random
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from addictsim.basics import InputError
from addictsim.logs.read import ReadConfig
from addictsim.logs.sources.downloads import DOWNLOADS, Download, fetch_dataset
from tests.support import read_log

LOG = b"user_id,video_id,time_ms,play_time_ms,duration_ms,is_rand,tab\n1,2,1650000000000,4000,9000,0,1\n"


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name in ("KuaiRand-Pure/data/log_standard_pure.csv", "../../outside.csv", "KuaiRand-Pure/load.py"):
            (entry := tarfile.TarInfo(name)).size = len(LOG)
            archive.addfile(entry, io.BytesIO(LOG))
        link = tarfile.TarInfo("link.csv")
        link.type, link.linkname = tarfile.SYMTYPE, "../elsewhere"
        archive.addfile(link)
    return buffer.getvalue()


SERVED = {
    "/a.tar.gz": tarred(),
    "/a.zip": zipped({"KuaiRec 2.0/data/small_matrix.csv": LOG, "__MACOSX/._small_matrix.csv": b""}),
    "/extra.csv": b"user_id\n1\n",
    "/large.zip": zipped({"a.csv": (LARGE := random.Random(0).randbytes(5000))}),
    "/flipped.tar.gz": tarred()[:-8] + bytes(8),
    "/page.zip": b"<html>Busy</html>",
    "/empty.zip": zipped({"notes.md": b""}),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, body, start = self.server, SERVED.get(self.path, b""), 0
        server.asked.append(self.headers)
        status = server.refusals.pop() if server.refusals else 200 if body else 404
        if status == 200 and server.ranges and "Range" in self.headers:
            status, start = 206, int(self.headers["Range"][6:-1])
        self.send_response(416 if start > len(body) else status)
        self.send_header("Content-Length", str(len(body[start:])))
        self.send_header("ETag", f'"{hashlib.md5(body).hexdigest()}"')
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.end_headers()
        self.wfile.write(body[start:][: server.cuts.pop(0) if server.cuts else None])


@pytest.fixture
def httpd(monkeypatch):
    """`cuts` holds the bytes that each answer gets before the connection is closed."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("addictsim.logs.sources.downloads._PAUSES_SECONDS", (0, 0, 0))
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.asked, httpd.cuts, httpd.refusals, httpd.ranges = [], [], [], True
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def server(httpd):
    return f"http://127.0.0.1:{httpd.server_port}"


@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_goes_on_after_breaks_and_busy_answers(httpd, server, tmp_path, ranges):
    httpd.cuts, httpd.refusals, httpd.ranges = [0, 0, 100, 200, 300, 400, 500], [503, 429], ranges
    assert (fetch_dataset("kuairec", tmp_path, f"{server}/large.zip") / "a.csv").read_bytes() == LARGE
    assert httpd.asked[-1]["Range"] == f"bytes={1500 if ranges else 500}-"
    assert all(headers["User-Agent"].startswith("addictsim/") for headers in httpd.asked)
    assert [path.name for path in tmp_path.iterdir()] == ["kuairec"]


@pytest.mark.parametrize("now", [LARGE, LARGE[::-1], b"shorter"], ids=["same", "changed", "shorter"])
def test_the_next_call_goes_on_unless_the_file_has_changed(httpd, server, tmp_path, monkeypatch, now):
    httpd.cuts = [3000, 0, 0, 0]
    with pytest.raises(InputError, match=r"stopped after 3,000 bytes.*again"):
        fetch_dataset("kuairec", tmp_path, f"{server}/large.zip")
    assert not (tmp_path / "kuairec").exists()
    if now != LARGE:
        monkeypatch.setitem(SERVED, "/large.zip", zipped({"a.csv": now}))
    assert (fetch_dataset("kuairec", tmp_path, f"{server}/large.zip") / "a.csv").read_bytes() == now
    assert [headers["Range"] for headers in httpd.asked[4:]] == ["bytes=3000-"] + ([] if now == LARGE else [None])


def test_ctrl_c_keeps_the_part_and_a_second_command_waits(httpd, server, tmp_path):
    def interrupt(done, total):
        with pytest.raises(InputError, match="Another command"):
            fetch_dataset("kuairec", tmp_path, f"{server}/large.zip")
        raise KeyboardInterrupt

    httpd.cuts = [1000]
    with pytest.raises(KeyboardInterrupt):
        fetch_dataset("kuairec", tmp_path, f"{server}/large.zip", interrupt)
    assert (fetch_dataset("kuairec", tmp_path, f"{server}/large.zip") / "a.csv").read_bytes() == LARGE
    assert httpd.asked[-1]["Range"] == "bytes=1000-"


def test_only_tables_are_unpacked_and_only_into_the_folder(server, tmp_path):
    seen = []
    folder = fetch_dataset("kuairand-pure", tmp_path / "data", f"{server}/a.tar.gz", lambda *step: seen.append(step))
    written = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if not path.is_dir())
    assert written == ["data/kuairand-pure/log_standard_pure.csv", "data/kuairand-pure/outside.csv"]
    assert seen[-1] == (len(SERVED["/a.tar.gz"]),) * 2
    assert read_log(folder, ReadConfig(min_views=1)).facts.dataset == "KuaiRand"
    assert fetch_dataset("kuairand-pure", tmp_path / "data", f"{server}/gone") == folder


def test_the_published_checksum_is_held_to(server, tmp_path, monkeypatch):
    monkeypatch.setitem(DOWNLOADS, "kuairec", Download(f"{server}/a.zip", "0" * 32))
    with pytest.raises(InputError, match="checksum"):
        fetch_dataset("kuairec", tmp_path)
    md5 = hashlib.md5(SERVED["/a.zip"]).hexdigest()
    monkeypatch.setitem(DOWNLOADS, "kuairec", Download(f"{server}/a.zip", md5, ("extra.csv",)))
    assert {path.name for path in fetch_dataset("KuaiRec", tmp_path).iterdir()} == {"small_matrix.csv", "extra.csv"}


@pytest.mark.parametrize(
    ("name", "path", "message"),
    [
        ("kuairec", "gone.zip", "404"),
        ("kuairec", "flipped.tar.gz", "not a whole zip"),
        ("kuairec", "page.zip", "not a whole zip"),
        ("kuairec", "empty.zip", "no CSV"),
        ("thu", "a.zip", "openly licensed"),
    ],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, name, path, message):
    with pytest.raises(InputError, match=message):
        fetch_dataset(name, tmp_path, f"{server}/{path}")
    assert not list(tmp_path.iterdir())

"""Downloads, against a server on loopback."""

import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from addictsim.basics import InputError
from addictsim.logs.config import ReadConfig
from addictsim.logs.downloads import DOWNLOADS, Download, fetch_dataset
from addictsim.logs.reading import read_log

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
    "/cut.zip": zipped({"a.csv": LOG}),
    "/page.zip": b"<html>Busy</html>",
    "/empty.zip": zipped({"notes.md": b""}),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = SERVED.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:40] if self.path == "/cut.zip" else body)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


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
        ("kuairec", "cut.zip", "stopped after 40"),
        ("kuairec", "page.zip", "not a whole zip"),
        ("kuairec", "empty.zip", "no CSV"),
        ("thu", "a.zip", "openly licensed"),
    ],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, name, path, message):
    with pytest.raises(InputError, match=message):
        fetch_dataset(name, tmp_path, f"{server}/{path}")
    assert not list(tmp_path.iterdir())

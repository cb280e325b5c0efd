"""Datasets as they are published: tables, shards of tars, and a Hub on loopback that has them."""

import hashlib
import io
import json
import tarfile
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from loopback_servers import Server, serving


def write_table(path, columns, rows_a_group=100):
    pq.write_table(pa.table(columns), path, row_group_size=rows_a_group)
    return str(path)


def tar_of(samples):
    """From each key's members, by their extensions."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for key, members in samples.items():
            for extension, data in members.items():
                entry = tarfile.TarInfo(f"{key}.{extension}")
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def tagged(files):
    """As `serving`, with an ETag, and with a count of the bytes that were sent."""
    plain = serving(files)

    def answer(request):
        status, headers, body = plain(request)
        answer.sent += len(body)
        content = files.get(unquote(urlsplit(request.path).path[1:]), b"")
        return status, {**headers, "ETag": f'"{hashlib.md5(content).hexdigest()}"'}, body

    answer.sent = 0
    return answer


@contextmanager
def hub_on_loopback(monkeypatch, repository, files):
    """A Hub with one dataset, which sends downloads on to another host, as the real one does."""
    import fsspec
    from huggingface_hub import constants

    def answer(request):
        path = unquote(urlsplit(request.path).path)
        if name := path.partition(f"/datasets/{repository}/resolve/main/")[2]:
            hub.logins.append(request.headers["Authorization"])
            return 302, {"Location": f"{store.url}/{name}"}, b""
        if not path.startswith(f"/api/datasets/{repository}"):
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        if "/tree/main" not in path:
            return 200, {}, json.dumps({"id": repository, "sha": "0" * 40}).encode()
        folder = path.partition("/tree/main")[2].strip("/")
        prefix, entries = folder and f"{folder}/", {}
        for name in (x.removeprefix(prefix) for x in files if x.startswith(prefix)):
            first, is_folder, _ = name.partition("/")
            kind = "directory" if is_folder else "file"
            entries[first] = {"type": kind, "path": prefix + first, "size": 1, "oid": "0" * 40}
        if not entries:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        return 200, {}, json.dumps(list(entries.values())).encode()

    def download(request):
        store.logins.append(request.headers["Authorization"])
        return serving(files)(request)

    with Server(answer) as hub, Server(download) as store:
        hub.logins, store.logins, hub.store = [], [], store
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": hub.url, "token": "hf_test"})
        yield hub

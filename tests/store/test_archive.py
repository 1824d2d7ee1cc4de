import io
import json
import os
import tarfile

import pytest

from fhbuild.errors import EvidenceError
from fhbuild.store.archive import file_digest, pack, unpack


def test_only_regular_files_travel_and_the_rest_is_listed(tmp_path):
    (tmp_path / "secret").write_text("outside")
    agent = tmp_path / "evidence/agent"
    (agent / ".git").mkdir(parents=True)
    (agent / ".git/config").write_text("[core]")
    (agent / "log é.txt").write_text("kept")
    (agent / "link").symlink_to(tmp_path / "secret")
    (agent / "up").symlink_to(tmp_path)
    os.mkfifo(agent / "pipe")
    with (agent / "sparse").open("wb") as file:
        file.truncate(2**40)

    sha256 = pack(tmp_path / "evidence", tmp_path / "a.tar.gz")
    digests = unpack(tmp_path / "a.tar.gz", tmp_path / "out")

    assert sha256 == file_digest(tmp_path / "a.tar.gz")
    assert set(digests) == {"agent/log é.txt", "agent/_.git/config", "omitted.json"}
    assert digests["agent/log é.txt"] == file_digest(agent / "log é.txt")
    omitted = json.loads((tmp_path / "out/omitted.json").read_text())
    assert set(omitted) == {"agent/link", "agent/up", "agent/pipe", "agent/sparse"}


def archive_of(path, name, kind=tarfile.REGTYPE, content=b"", **headers):
    with tarfile.open(path, "w:gz") as tar:
        member = tarfile.TarInfo(name)
        member.type, member.size, member.linkname, member.pax_headers = kind, len(content), "..", headers
        tar.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize(
    "member",
    [
        {"name": "../escaped"},
        {"name": "a/../../escaped"},
        {"name": "link", "kind": tarfile.SYMTYPE},
        {"name": "hard", "kind": tarfile.LNKTYPE},
        {"name": "pipe", "kind": tarfile.FIFOTYPE},
        {"name": "big", "content": bytes(2000)},
        {"name": "header", "comment": "x" * 100_000},
    ],
    ids=lambda member: member["name"],
)
def test_a_hostile_archive_writes_nothing(tmp_path, member):
    archive = archive_of(tmp_path / "a.tar.gz", **member)
    with pytest.raises(EvidenceError, match="not a sound evidence archive"):
        unpack(archive, tmp_path / "out", max_bytes=1000)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.tar.gz", "out"]


def test_a_cut_archive_is_refused(tmp_path):
    archive = archive_of(tmp_path / "a.tar.gz", "log", content=os.urandom(100_000))
    archive.write_bytes(archive.read_bytes()[:50_000])
    with pytest.raises(EvidenceError):
        unpack(archive, tmp_path / "out")

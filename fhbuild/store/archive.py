"""Evidence archives. An agent wrote part of what goes in, and a stranger may have made what comes out."""

import gzip
import hashlib
import io
import json
import os
import stat
import tarfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from fhbuild.errors import EvidenceError

MAX_BYTES = 16 * 2**30
MAX_FILES = 200_000
MAX_PATH_LENGTH = 1024
MAX_HEADER_BYTES = 2**16
OMITTED = "omitted.json"
_CHUNK = 2**20


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _entries(folder: Path, omitted: dict[str, str]) -> Iterator[tuple[str, Path, int]]:
    """Regular files, shallowest first and an agent's own last, so that a flood crowds out nothing that scores."""
    trusted, untrusted = deque([(folder, "")]), deque[tuple[Path, str]]()
    while queue := trusted or untrusted:
        directory, prefix = queue.popleft()
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            # Run folders get committed, and git obeys files of these names.
            name = prefix + ("_" if entry.name.lower().startswith(".git") else "") + entry.name
            status = entry.stat(follow_symlinks=False)
            if not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
                omitted[name] = "a link or a special file"
            elif len(name) > MAX_PATH_LENGTH or not _is_safe(name):
                omitted[name[:MAX_PATH_LENGTH]] = "its name is too long or not portable"
            elif not _make_readable(entry.path, status):
                omitted[name] = "not readable"
            elif stat.S_ISREG(status.st_mode):
                yield name, Path(entry.path), status.st_size
            else:
                is_agents = queue is untrusted or entry.name in ("agent", "artifacts")
                (untrusted if is_agents else trusted).append((Path(entry.path), f"{name}/"))


def packed_files(folder: Path) -> list[Path]:
    """Those that `pack` would take. As there, a closed folder or file is opened."""
    return [path for _, path, _ in _entries(folder, {})]


def _make_readable(path: str, status: os.stat_result) -> bool:
    needed = os.R_OK | (os.X_OK if stat.S_ISDIR(status.st_mode) else 0)
    if not os.access(path, needed):
        with suppress(PermissionError):
            os.chmod(path, 0o700)
    return os.access(path, needed)


def _is_safe(name: str) -> bool:
    path = PurePosixPath(name)
    leaves_on_windows = "\\" in name or name[1:2] == ":"
    return bool(path.parts) and not (path.is_absolute() or ".." in path.parts or leaves_on_windows)


def pack(folder: Path, archive: Path) -> str:
    """Archive `folder` and return the archive's SHA-256. What had to be left out is listed in `omitted.json`."""
    omitted: dict[str, str] = {}
    room, names = MAX_BYTES - 2**28, set[str]()
    partial = archive.with_name(f"{archive.name}.{os.getpid()}.part")
    try:
        with partial.open("wb") as file:
            with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar:
                for name, path, size in _entries(folder, omitted):
                    if len(names) + len(omitted) >= MAX_FILES - 1:
                        omitted[name] = f"this and all later files: more than {MAX_FILES} files"
                        break
                    if size > room or name in names:
                        omitted[name] = "its name is taken" if name in names else "past the size limit"
                        continue
                    room -= size
                    names.add(name)
                    with path.open("rb") as content:
                        tar.addfile(_header(name, size), content)
                if omitted:
                    listing = json.dumps(omitted, indent=2).encode()
                    tar.addfile(_header(OMITTED, len(listing)), io.BytesIO(listing))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(archive)
    finally:
        partial.unlink(missing_ok=True)
    return file_digest(archive)


def _header(name: str, size: int) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.size = size
    return header


class _BoundedHeader(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        # tarfile reads an extended header whole, at whatever size the header claims.
        if not self.isfile() and self.size > MAX_HEADER_BYTES:
            raise tarfile.ReadError(f"a header is over {MAX_HEADER_BYTES} bytes")
        return super()._proc_member(tar)  # type: ignore[misc,no-any-return]


def unpack(archive: Path, folder: Path, *, max_files: int = MAX_FILES, max_bytes: int = MAX_BYTES) -> dict[str, str]:
    """Extract regular files into the new `folder`, and return each one's SHA-256 by its relative path."""
    digests: dict[str, str] = {}
    room = max_bytes
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tarfile.open(archive, "r:gz", tarinfo=_BoundedHeader) as tar:
            for count, member in enumerate(tar, 1):
                room -= member.size
                if room < 0 or count > max_files:
                    raise tarfile.ReadError(f"it expands past {max_bytes // 2**30} GiB or {max_files} files")
                if member.isdir():
                    continue
                if not (member.isfile() and _is_safe(member.name) and len(member.name) <= MAX_PATH_LENGTH):
                    raise tarfile.ReadError(f"{member.name[:200]!r} is a link, a special file or outside the folder")
                digests[PurePosixPath(member.name).as_posix()] = _extract(tar, member, folder / member.name)
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, FileExistsError, NotADirectoryError) as error:
        raise EvidenceError(f"{archive} is not a sound evidence archive ({error}); get a fresh copy") from None
    return digests


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    content, digest = tar.extractfile(member), hashlib.sha256()
    with path.open("xb") as file:
        while content and (chunk := content.read(_CHUNK)):
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()

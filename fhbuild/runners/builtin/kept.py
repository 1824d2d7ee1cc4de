"""An agent's work, to grade again or to open a shell on: one tar with a list of deletions, then all that changed."""

import io
import os
import shutil
import stat
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from fhbuild.errors import SetupError
from fhbuild.runners.builtin.changes import FileDifference, open_file
from fhbuild.runners.builtin.collect import place_of
from fhbuild.runners.trial import MAX_KEPT_BYTES, SPARE_BYTES
from fhbuild.sandbox import RootFS
from fhbuild.store.files import remove_tree

_DELETED, _ROOT = "deleted", "root"
_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}
_HEADER_BYTES = 3 * tarfile.BLOCKSIZE


def keep(root: RootFS, base: str, difference: FileDifference, target: Path) -> str | None:
    """Write the file, or return why it was not written. `base` names what the root was mounted on."""
    size = sum(found.st_size + _HEADER_BYTES for found in difference.written.values())
    if size > MAX_KEPT_BYTES:
        return f"its changes are over {MAX_KEPT_BYTES >> 30} GiB"
    if difference.unreadable:
        return "some of its files could not be read"
    partial = target.with_name(f"{target.name}.part")
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if shutil.disk_usage(target.parent).free < 2 * size + SPARE_BYTES:
            return "the disk had too little room"
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            _write(root, base, difference, file)
        partial.replace(target)
    except OSError as error:
        partial.unlink(missing_ok=True)
        return f"its files could not be copied ({error.strerror or 'one changed meanwhile'})"
    return None


def _write(root: RootFS, base: str, difference: FileDifference, file: io.BufferedWriter) -> None:
    with tarfile.open(fileobj=file, mode="w") as archive:
        listing, member = b"\0".join(map(os.fsencode, sorted(difference.deleted))), tarfile.TarInfo(_DELETED)
        member.size, member.linkname = len(listing), base
        archive.addfile(member, io.BytesIO(listing))
        first_names: dict[int, str] = {}
        for path, found in difference.written.items():
            if stat.S_IFMT(found.st_mode) not in _TYPES:
                continue
            member = tarfile.TarInfo(f"{_ROOT}{path}")
            member.type, member.mode = _TYPES[stat.S_IFMT(found.st_mode)], stat.S_IMODE(found.st_mode)
            member.uid, member.gid, member.mtime = found.st_uid, found.st_gid, found.st_mtime
            if member.issym():
                member.linkname = os.readlink(f"{root.written}{path}")
            elif member.isreg() and first_names.setdefault(found.st_ino, path) != path:
                member.type, member.linkname = tarfile.LNKTYPE, f"{_ROOT}{first_names[found.st_ino]}"
            if member.isreg():
                member.size = found.st_size
                with open_file(root.written, path) as content:
                    archive.addfile(member, content)
            else:
                archive.addfile(member)


def restore(source: Path, root: RootFS, made_again: FileDifference) -> str:
    """Lay kept work over a root on which nothing runs, and return the `base` that it was kept with.

    `made_again` is what this root's own set-up wrote. The work has its own version of that, which replaces it.
    """
    try:
        with tarfile.open(source, "r:") as archive:
            listing, *members = archive.getmembers()
            deleted = os.fsdecode(_content(archive, listing).read()).split("\0")
            kept = {member.name.removeprefix(_ROOT): member for member in members}
            for path in filter(None, {*deleted, *made_again.written} - kept.keys()):
                _remove(place_of(root.path, path))
            for path, member in kept.items():
                _make(archive, member, root.path, path)
            for path in reversed(kept):  # A folder's mode and time hold only once it is filled.
                _set_attributes(place_of(root.path, path), kept[path], has_owners=root.rules.user is not None)
    except (OSError, ValueError, tarfile.TarError) as error:
        raise SetupError(f"the kept work in {source} cannot be restored ({error}); delete that file") from None
    return listing.linkname


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    return archive.extractfile(member) or io.BytesIO()


def _remove(place: Path) -> None:
    if place.is_dir() and not place.is_symlink():
        remove_tree(place)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            place.unlink()


def _make(archive: tarfile.TarFile, member: tarfile.TarInfo, root: Path, path: str) -> None:
    place = place_of(root, path)
    if member.isdir() and place.is_dir() and not place.is_symlink():
        place.chmod(0o700)
        return
    place.parent.mkdir(parents=True, exist_ok=True)
    _remove(place)
    if member.isdir():
        place.mkdir()
    elif member.issym():
        place.symlink_to(member.linkname)
    elif member.islnk():
        os.link(place_of(root, member.linkname.removeprefix(_ROOT)), place, follow_symlinks=False)
    elif member.isfifo():
        os.mkfifo(place)
    else:
        with place.open("xb") as file:
            shutil.copyfileobj(_content(archive, member), file)


def _set_attributes(place: Path, member: tarfile.TarInfo, *, has_owners: bool) -> None:
    if has_owners:
        os.chown(place, member.uid, member.gid, follow_symlinks=False)
    if not place.is_symlink():
        place.chmod(member.mode)
    os.utime(place, (member.mtime, member.mtime), follow_symlinks=False)

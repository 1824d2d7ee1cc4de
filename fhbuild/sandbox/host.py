"""What a sandbox sees of the host: its programs, and none of its data."""

import glob
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from attrs import frozen

import fhbuild
from fhbuild.sandbox.rootfs import DEVICES, Mount, Rules, write_network_files
from fhbuild.store.files import remove_tree

TOOLS = "/run/fh-tools"
SYSTEM_PATH = f"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:{TOOLS}"
CA_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT"),
)
_TOP_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
# Listed rather than filtered: even a world-readable file of /etc may hold a login.
_ETC = (
    *("alternatives", "ld.so.cache", "ld-musl-*", "localtime", "os-release", "debian_version", "services"),
    *("protocols", "mime.types", "terminfo", "fonts", "perl", "python3*", "java", "java-*", "crypto-policies"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "pki/ca-trust", "pki/tls/certs"),
    *("pki/tls/cert.pem", "pki/tls/openssl.cnf"),
)
_SETTINGS_IN_USR = ("/usr/etc", "/usr/local/etc")
_PACKAGE_LISTS = ("/etc/ld.so.cache", "/usr/lib/python3*/*-packages", "/usr/local/lib/python3*/*-packages")
_NEEDED = frozenset(f"{top}{name}" for top in ("/usr", "/usr/local") for name in ("", "/bin", "/lib", "/share"))
_OWN_FILES = {
    "passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
}
# Either of these could load the harness's code into each of the verifier's programs.
_FIXED_FILES = {"ld.so.preload": "", "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n"}
# Only one user exists inside, so nothing can be given to another; and /usr is read-only, so pip installs in $HOME.
_VARIABLES = {
    "PATH": SYSTEM_PATH,
    "LANG": "C.UTF-8",
    "TAR_OPTIONS": "--no-same-owner",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
}


@frozen
class Interpreter:
    """A Python of the host's, outside any virtual environment."""

    executable: Path
    library: Path

    @classmethod
    def current(cls) -> Interpreter:
        executable = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
        return cls(executable, Path(sysconfig.get_path("stdlib")))


@cache
def _interpreter_mounts(python: Interpreter) -> tuple[Mount, ...]:
    """One in a home folder comes without that folder, and without the packages installed in it."""
    if python.executable.is_relative_to("/usr"):
        return ()
    prefix = python.executable.parent.parent
    parts = (python.executable, prefix / "lib", prefix / "lib64", prefix / "include" / python.library.name)
    packages = (Mount(None, str(folder)) for folder in prefix.glob("lib*/python*/site-packages"))
    return (*(Mount.of_host(part) for part in parts if part.exists()), *packages)


@cache
def ca_variables() -> dict[str, str]:
    paths = {name: os.environ.get(name, "") for name in CA_VARIABLES}
    return {name: os.path.realpath(path) for name, path in paths.items() if os.path.exists(path)}


class HostRoot:
    """A root with the host's programs, read-only, and a few files of its own. Its `private` folders are hidden."""

    original: Path | None = None

    def __init__(self, folder: Path, private: Iterable[Path] = (), interpreters: Iterable[Interpreter] = ()) -> None:
        self.folder, self.path, self.written = folder, folder / "root", folder / "root"
        self.rules = Rules(variables=_VARIABLES | ca_variables(), links=_usr_links())
        self._private, self._interpreters = [*private, folder], interpreters
        self._fixed = folder / "fixed"
        """The files that it may not change."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Keeps others from any set-uid file made inside.
        for name in ("etc", "root", "home", "proc", "tmp", "usr/src", "var/tmp", "var/log", "var/lib"):
            (self.path / name).mkdir(parents=True)
        for name in _usr_links():
            (self.path / name).symlink_to(os.path.realpath(f"/{name}").lstrip("/"))
        (self._fixed / "tools").mkdir(parents=True)
        for name in ("python", "python3"):
            (self._fixed / "tools" / name).symlink_to(Interpreter.current().executable)
        for parent, files in ((self.path / "etc", _OWN_FILES), (self._fixed, _FIXED_FILES)):
            for name, text in files.items():
                (parent / name).write_text(text)
        write_network_files(self.path)

    def mounts(self) -> Sequence[Mount]:
        package = Path(fhbuild.__file__).parent  # It has the starter tasks' tests, and so has a checkout's history.
        ours = package.parent if package.with_name(".git").exists() else package
        hidden = {path.resolve() for path in (Path.home(), ours, *self._private, *map(Path, _SETTINGS_IN_USR))}
        mounts = [*_common_mounts(), *_masks(_common_mounts(), hidden), Mount(self._fixed / "tools", TOOLS)]
        mounts += [Mount(self._fixed / name, f"/etc/{name}") for name in _FIXED_FILES]
        if os.path.isdir("/usr/src"):  # Images often work in /usr/src/app.
            mounts.append(Mount(self.path / "usr/src", "/usr/src", is_writable=True))
        for own in map(_interpreter_mounts, {Interpreter.current(), *self._interpreters}):
            mounts += [*own, *_masks(own, hidden - {Path(mount.target) for mount in own})]
        return mounts + lend(map(Path, ca_variables().values()))

    def remove(self) -> None:
        remove_tree(self.folder)


def _usr_links() -> tuple[str, ...]:
    return tuple(name for name in _TOP_FOLDERS if os.path.islink(f"/{name}"))


@cache
def _common_mounts() -> tuple[Mount, ...]:
    shown = ["/usr", *(f"/{name}" for name in _TOP_FOLDERS if name not in _usr_links())]
    shown += [path for pattern in _ETC for path in glob.glob(f"/etc/{pattern}")]
    mounts = [Mount.of_host(path) for path in shown if os.path.exists(path)]
    return (*mounts, *DEVICES, Mount(None, "/dev/shm"))


def warm_up() -> None:
    """For a process that forks workers, so that none of them has to look at the host again."""
    _common_mounts()
    _interpreter_mounts(Interpreter.current())
    ca_variables()


def lend(paths: Iterable[Path]) -> list[Mount]:
    """Those of the host's files and folders that a sandbox does not show anyway."""
    shown = ("/usr/lib/", "/usr/share/", "/usr/local/lib/", "/usr/local/share/", *(f"/etc/{name}/" for name in _ETC))
    return [Mount.of_host(path) for path in sorted(set(paths)) if path.exists() and not f"{path}/".startswith(shown)]


def _masks(mounts: Iterable[Mount], hidden: Iterable[Path]) -> Iterator[Mount]:
    """Empty folders over whatever `mounts` would show of `hidden`."""
    folders = {f"{path}/": path for path in hidden if str(path) not in _NEEDED and path.is_dir()}
    for mount in mounts:
        if mount.source:
            top = f"{mount.source}/"
            shown = {folder for name, folder in folders.items() if name.startswith(top)}
            outermost = (folder for folder in shown if shown.isdisjoint(folder.parents))
            yield from (Mount(None, str(mount.target / folder.relative_to(mount.source))) for folder in outermost)


def programs_digest() -> str:
    """A digest that changes when one of the host's commands or its set of packages does. It reads no program."""
    folders = {os.path.realpath(folder) for folder in SYSTEM_PATH.split(":") if os.path.isdir(folder)}
    paths = [entry.path for folder in folders for entry in os.scandir(folder)]
    paths += [str(Interpreter.current().executable), *(path for each in _PACKAGE_LISTS for path in glob.glob(each))]
    found = hashlib.sha256()
    for path in sorted(paths):
        with suppress(OSError):
            status = os.stat(path)
            found.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}\n"))
    return found.hexdigest()[:16]

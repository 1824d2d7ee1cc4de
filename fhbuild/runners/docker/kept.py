"""An agent's work, kept to be graded again: a line of JSON, and then a tar of all that it added or changed."""

import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import IO

from fhbuild.errors import SetupError
from fhbuild.formatting import last_line
from fhbuild.runners.docker.changes import Layer
from fhbuild.runners.docker.container import Container
from fhbuild.runners.trial import MAX_KEPT_BYTES, SPARE_BYTES

_SECONDS = 600
_HOSTS = "/etc/hosts"
_HAS_SHARED_MEMORY = 3
# Docker mounts /etc/hosts, /logs and /dev/shm, so they are in no layer. tar's status is 1 when a file changed as it was
# read. The harness's output is left out, as on `local`: it may hold a secret, which is masked only in the evidence.
_PACK = f"""\
tar --create --format=posix --xattrs --xattrs-include='*' --numeric-owner --null --verbatim-files-from \\
  --no-recursion --files-from=- --recursion --exclude=/logs/agent/harness.log {_HOSTS} /logs/agent /logs/artifacts \\
  2>/dev/null || [ $? = 1 ] || exit 1
shopt -s dotglob nullglob; set -- /dev/shm/*; [ $# = 0 ] || exit {_HAS_SHARED_MEMORY}
"""
# Removes what was deleted (D), and what stands where a folder (d) or a file (f) is to go and is not of that kind.
_CLEAR = """\
mapfile -d '' orders; printf %s "${orders[0]}" >/etc/hosts
for order in "${orders[@]:1}"; do
  path=${order:1}
  case $order in
    D*) ;;
    d*) [[ -L $path || -e $path && ! -d $path ]] || continue ;;
    f*) [[ -d $path && ! -L $path ]] || continue ;;
  esac
  printf '%s\\0' "$path"
done | xargs -0 rm -rf --
"""


def keep(layer: Layer, target: Path) -> str | None:
    """Write the file, or say why the work cannot be graded again. Its files may then still serve a shell."""
    part = target.with_name(f"{target.name}.part")
    try:
        with open(os.open(part, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(json.dumps({"deleted": layer.deleted, "image": layer.container.image_id}).encode() + b"\n")
            with tempfile.TemporaryFile(dir=part.parent) as names:
                names.write("".join(f"{path}\0" for path in layer.present).encode())
                names.seek(0)
                with subprocess.Popen(_exec(layer.container, _PACK), stdin=names, stdout=subprocess.PIPE) as tar:
                    assert tar.stdout
                    while chunk := tar.stdout.read(1 << 20):
                        if file.tell() + len(chunk) > MAX_KEPT_BYTES:
                            return f"the agent's work is over {MAX_KEPT_BYTES >> 20} MB"
                        if shutil.disk_usage(part.parent).free < SPARE_BYTES:
                            return "the disk had too little room"
                        file.write(chunk)
        if tar.returncode not in (0, _HAS_SHARED_MEMORY):
            return "the container's tar could not pack the agent's work"
        part.rename(target)
    except OSError as error:
        return f"the agent's work could not be written ({error.strerror})"
    finally:
        part.unlink(missing_ok=True)
    return "it left files in /dev/shm" if tar.returncode else None


def restore(container: Container, source: Path) -> str | None:
    """Lay kept work over a container, and return the id of the image that it was done on, if that was recorded.

    Nothing of it is unpacked on this machine: the engine confines `docker cp` to the container.
    """
    try:
        with source.open("rb") as file, tempfile.TemporaryFile(dir=source.parent) as rest:
            about = json.loads(file.readline())
            orders = [f"D{path}" for path in about["deleted"]]
            hosts = b""
            with tarfile.open(fileobj=file, mode="r|") as kept, tarfile.open(fileobj=rest, mode="w") as others:
                for member in kept:
                    content = kept.extractfile(member) if member.isfile() else None
                    if f"/{member.name}" == _HOSTS:
                        hosts = content.read(1 << 20).replace(b"\0", b"") if content else b""
                    else:
                        orders.append(f"{'d' if member.isdir() else 'f'}/{member.name}")
                        others.addfile(member, content)
            rest.seek(0)
            _run(_exec(container, _CLEAR), b"".join(each + b"\0" for each in (hosts, *map(os.fsencode, orders))))
            _run(["timeout", str(_SECONDS), "docker", "cp", "-", f"{container.name}:/"], rest)
    except (OSError, ValueError, KeyError, tarfile.TarError) as error:
        raise SetupError(f"the kept work in {source} cannot be laid over the task ({error}); delete it") from None
    return str(about["image"]) if "image" in about else None


def _exec(container: Container, script: str) -> list[str]:
    options = ["--interactive", "--user=0", "--workdir=/"]
    return ["timeout", str(_SECONDS), "docker", "exec", *options, container.name, "bash", "-c", script]


def _run(command: list[str], given: bytes | IO[bytes]) -> None:
    text, file = (given, None) if isinstance(given, bytes) else (None, given)
    result = subprocess.run(command, input=text, stdin=file, capture_output=True, check=False)
    if result.returncode:
        raise OSError(last_line(result.stderr.decode(errors="replace")))

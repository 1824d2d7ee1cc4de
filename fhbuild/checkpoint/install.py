"""Running a harness's install where the result will be mounted, with the host's network and nothing of its home."""

import asyncio
import os
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from fhbuild.checkpoint import commands, conda
from fhbuild.checkpoint.settings import PackageSettings
from fhbuild.checkpoint.toolchain import (
    ANY_PYTHON,
    DEFAULT_PYTHON,
    PREFIX,
    toolchain_of,
    toolchain_variables,
    uses_host_python,
)
from fhbuild.errors import SetupError
from fhbuild.records.manifest import Manifest
from fhbuild.sandbox import SYSTEM_PATH, Interpreter, Mount, Sandbox, ca_variables, lend, require_namespaces
from fhbuild.store.files import remove_tree

INSTALL_SECONDS = 7200
LOG_BYTES = 64 << 20
_NAME_SERVICE = ("/etc/resolv.conf", "/etc/hosts")
_VARIABLES = {
    "PATH": f"{PREFIX}/bin:{PREFIX}/python/bin:{PREFIX}/node/bin:{SYSTEM_PATH}",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_NO_INPUT": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    "npm_config_prefix": f"{PREFIX}/node",
    "npm_config_update_notifier": "false",
    "npm_config_userconfig": "/dev/shm/npmrc",  # In memory, since it may hold a token.
}


def install(manifest: Manifest, prefix: Path, log: Path, image: str | None) -> dict[str, list[str]]:
    """Returns the packages that came from conda-forge. Where no sandbox can be made, it runs in `image`."""
    (prefix / "bin").mkdir()
    packages = _fetch_toolchain(manifest, prefix, log)
    of_toolchain = commands.listed(prefix)
    if manifest.harness.install:
        _run(manifest, prefix, log, image)
    elif uses_host_python(manifest):
        (prefix / "python/bin").mkdir(parents=True)
        (prefix / "python/bin/python3").symlink_to(Interpreter.current().executable)
    commands.expose(prefix, of_toolchain)
    return packages


def _fetch_toolchain(manifest: Manifest, prefix: Path, log: Path) -> dict[str, list[str]]:
    toolchain, specs = toolchain_of(manifest.harness), {}
    if toolchain.python and not uses_host_python(manifest):
        specs["python"] = [f"python={DEFAULT_PYTHON if toolchain.python == ANY_PYTHON else toolchain.python}", "pip"]
    if toolchain.node:
        specs["node"] = [f"nodejs={toolchain.node}"]
    return {name: conda.create(wanted, prefix / name, log, f"{PREFIX}/{name}") for name, wanted in specs.items()}


def _script(manifest: Manifest) -> str:
    lines = ['printf %s "$FH_NPMRC" >"$npm_config_userconfig"', "unset FH_NPMRC"]
    if uses_host_python(manifest):
        lines.append(f"{shlex.quote(str(Interpreter.current().executable))} -m venv {PREFIX}/python || exit")
    return "\n".join([*lines, f"exec bash -e -o pipefail -c {shlex.quote(manifest.harness.install or '')}"])


def _run(manifest: Manifest, prefix: Path, log: Path, image: str | None) -> None:
    harness, scratch = manifest.harness, prefix.with_name("scratch")
    settings = PackageSettings.of_host(toolchain_of(harness))
    variables = _VARIABLES | settings.variables | toolchain_variables(harness) | {"FH_NPMRC": settings.npmrc}
    job = _Job(_script(manifest), variables, prefix, settings.paths(), scratch / "output")
    status = job.in_container(image) if image and not _has_namespaces() else asyncio.run(job.in_sandbox())
    with log.open("ab") as file:
        file.write(settings.redact(job.output.read_bytes()))
    remove_tree(scratch)
    if status != 0:
        ending = f"did not end in {INSTALL_SECONDS} s" if status is None else f"ended with status {status}"
        raise SetupError(f"the install of {harness.name} {ending}; see {log}, and correct harness.install")
    settings.require_none_frozen(prefix)


def _has_namespaces() -> bool:
    with suppress(SetupError):
        require_namespaces()
        return True
    return False


@frozen
class _Job:
    script: str
    variables: dict[str, str]
    prefix: Path
    lent: set[Path]
    output: Path

    async def in_sandbox(self) -> int | None:
        view = [Mount(self.prefix, PREFIX, is_writable=True), *lend([*self.lent, *map(Path, _NAME_SERVICE)])]
        sandbox = Sandbox(self.output.parent, [view], private=[Path.cwd()], log_bytes=LOG_BYTES, has_network=True)
        async with sandbox:
            return await sandbox.rooms[0].run(
                self.script, self.variables, f"{PREFIX}/src", self.output, INSTALL_SECONDS
            )

    def in_container(self, image: str) -> int:
        """Variables go through standard input: they may hold logins, and the client's own must stay as they are."""
        lent = {*map(str, self.lent), *ca_variables().values()}
        words = ["docker", "run", "--rm", "--interactive", "--network=host", "--cap-drop=ALL", "--entrypoint=timeout"]
        words += [f"--user={os.getuid()}:{os.getgid()}", f"--workdir={PREFIX}/src", f"--volume={self.prefix}:{PREFIX}"]
        words += [*(f"--volume={path}:{path}:ro" for path in sorted(lent)), image, str(INSTALL_SECONDS), "bash"]
        variables = ca_variables() | self.variables | {"HOME": "/tmp"}
        exports = shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])
        script = f"{{ {exports}\n{self.script}\n}} </dev/null"
        self.output.parent.mkdir(mode=0o700)
        with self.output.open("wb") as output:
            return subprocess.run(words, input=script.encode(), stdout=output, stderr=output, check=False).returncode

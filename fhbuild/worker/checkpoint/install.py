"""Running a harness's install where the result will be mounted, with the host's network and nothing of its home."""

import asyncio
import shlex
from pathlib import Path

from fhbuild.errors import SetupError
from fhbuild.records.manifest import Manifest
from fhbuild.store.files import remove_tree
from fhbuild.worker.checkpoint import commands, conda
from fhbuild.worker.checkpoint.settings import PackageSettings
from fhbuild.worker.checkpoint.toolchain import (
    ANY_PYTHON,
    DEFAULT_PYTHON,
    PREFIX,
    toolchain_of,
    toolchain_variables,
    uses_host_python,
)
from fhbuild.worker.sandbox import SYSTEM_PATH, Interpreter, Mount, Sandbox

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


def install(manifest: Manifest, prefix: Path, log: Path) -> dict[str, list[str]]:
    """Returns the packages that came from conda-forge, by interpreter."""
    (prefix / "bin").mkdir()
    packages = _fetch_toolchain(manifest, prefix, log)
    of_toolchain = commands.listed(prefix)
    if manifest.harness.install:
        _run(manifest, prefix, log)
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


def _run(manifest: Manifest, prefix: Path, log: Path) -> None:
    harness, scratch = manifest.harness, prefix.with_name("scratch")
    settings = PackageSettings.of_host(toolchain_of(harness))
    lent = [*sorted(settings.paths()), *(path for path in map(Path, _NAME_SERVICE) if path.exists())]
    mounts = [Mount(prefix, PREFIX, is_writable=True), *map(Mount.of_host, lent)]
    variables = _VARIABLES | settings.variables | toolchain_variables(harness) | {"FH_NPMRC": settings.npmrc}
    output = scratch / "output"

    async def confined() -> int | None:
        async with Sandbox(scratch, [mounts], private=[Path.cwd()], log_bytes=LOG_BYTES, has_network=True) as sandbox:
            return await sandbox.rooms[0].run(_script(manifest), variables, f"{PREFIX}/src", output, INSTALL_SECONDS)

    status = asyncio.run(confined())
    with log.open("ab") as file:
        file.write(settings.redact(output.read_bytes()))
    remove_tree(scratch)
    if status != 0:
        ending = f"did not end in {INSTALL_SECONDS} s" if status is None else f"ended with status {status}"
        raise SetupError(f"the install of {harness.name} {ending}; see {log}, and correct harness.install")
    settings.require_none_frozen(prefix)

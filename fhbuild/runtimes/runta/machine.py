"""One Runta runtime: its power, its commands and files, and what it may reach."""

import secrets
import shlex
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import runta
from attrs import frozen

from fhbuild.errors import SetupError, TransportError
from fhbuild.records.manifest import Manifest
from fhbuild.runners.adapter.plan import OVERLAY_VARIABLE
from fhbuild.runtimes.runta import layout
from fhbuild.runtimes.runta.quota import requests_of
from fhbuild.runtimes.runta.tenant import Tenant, refusal_of

STUB = "runta-secret-stub"
READY_SECONDS = 300.0
COMMAND_SECONDS = 1800.0
_SETUP = Path(__file__).with_name("setup.sh")
_Status = runta.RuntimeStatus


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def _egress_policy(manifest: Manifest, hosts: Iterable[str]) -> runta.EgressPolicy:
    if manifest.egress.mode == "open":
        return runta.EgressPolicy()
    # Runta's list has no ports. The gateway, which all of a task's traffic passes, keeps to them.
    names = {host.partition(":")[0].rstrip(".").lower() for host in (*hosts, manifest.provider.host) if host}
    return runta.EgressPolicy(mode="allowlist", allowed_hosts=sorted(names))


def _holds(found: Any, wanted: Any) -> bool:
    """Whether Runta's account of a setting says all that we set. It may add keys, and reorder lists."""
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(_holds(found.get(key), item) for key, item in wanted.items())
    if isinstance(wanted, list):
        found = found or []
        return len(found) == len(wanted) and all(any(_holds(each, item) for each in found) for item in wanted)
    return bool(found == wanted)


@frozen
class Machine:
    tenant: Tenant
    runtime: runta.Runtime

    @property
    def name(self) -> str:
        return self.runtime.name

    def wait_until_ready(self) -> None:
        try:
            self._wake()
        except (RuntimeError, TimeoutError) as error:
            raise SetupError(f"the runtime {self.name} did not start ({error}); run the command again") from None

    def reach(self) -> None:
        """For a runtime that may hold evidence, and so is never given up for lost while it exists."""
        try:
            self._wake()
        except (RuntimeError, TimeoutError) as error:
            raise TransportError(
                f"the runtime {self.name} does not run ({error}); it may hold evidence, so run the command again "
                "later, or delete it in Runta to give up its try"
            ) from None

    def _wake(self) -> None:
        status = self.runtime.cached_info.status
        if status in (_Status.PAUSED, _Status.SUSPENDED):
            self.runtime.resume(timeout=READY_SECONDS)
        elif status in (_Status.SHUTDOWN, _Status.CRASHED):
            self.runtime.boot(timeout=READY_SECONDS)
        elif status is not _Status.RUNNING:
            self.runtime.wait_until_ready(timeout=READY_SECONDS)

    def _shell(self, script: str, *, stdin: str = "", timeout: float | None = COMMAND_SECONDS) -> tuple[int, str]:
        """The exit code and the last line written: a login shell, which sets Runta's variables, may say more."""
        # The SDK's own umask, 077, would hide the install from a task that runs as another user.
        result = self.runtime.exec(f"umask 022; {script}", stdin=stdin, timeout=timeout)
        output = result.stdout_text.strip() or (result.stderr_text.strip() if result.exit_code else "")
        return result.exit_code, output.rpartition("\n")[2]

    def worker(self, command: str, folder: PurePosixPath, *, stdin: str = "") -> str:
        """In a session of its own, since the SDK kills a command's process group when the command ends."""
        script = shlex.join(["setsid", "-w", str(layout.PYTHON), "-m", "fhbuild.worker", command, str(folder)])
        exit_code, line = self._shell(f"{OVERLAY_VARIABLE}={layout.CA_OVERLAY} {script}", stdin=stdin)
        if exit_code:
            raise runta.CommandError(f"`{command}` ended with status {exit_code} in {self.name}: {line}")
        return line

    def set_up(self, step: str, inputs: Path) -> str:
        """Run a step of `guest` on a copy of `inputs`, after any that a dead controller left running."""
        bundle = f"{layout.HOME}/inputs-{secrets.token_hex(4)}.tar.gz"
        with tempfile.NamedTemporaryFile(dir=inputs.parent) as file:
            with tarfile.open(file.name, "w:gz", compresslevel=1) as tar:
                tar.add(inputs, ".", filter=_owned_by_root)
            self.runtime.files.upload(file.name, bundle)
        script = ["flock", "-o", f"{layout.HOME}/lock", "sh", "-c", _SETUP.read_text(), "setup.sh", bundle, step]
        exit_code, line = self._shell(shlex.join(script), timeout=None)
        if exit_code:
            raise SetupError(line or f"setting up {self.name} ended with status {exit_code}")
        return line

    def upload(self, source: Path, target: PurePosixPath) -> None:
        self.runtime.files.upload(str(source), str(target))

    def download(self, source: PurePosixPath, target: Path) -> None:
        self.runtime.files.download(str(source), str(target))

    def confine(self, manifest: Manifest, hosts: Iterable[str], secret: str | None) -> None:
        """Set all that a restore does not promise to carry, and read it back."""
        provider, policy = manifest.provider, _egress_policy(manifest, hosts)
        rules = []
        if provider.secret_name:
            # Only a header rule: an `environment` or `files` entry could put the value inside.
            rule = {"action": "header", "name": "Authorization", "value_template": "Bearer ${secret}"}
            secret_id = self.tenant.secret_id(provider.secret_name, secret)
            rules.append({"secret_id": secret_id, "egress_rules": [{"host_pattern": provider.host, **rule}]})
        savings = ("json_array_enabled", "log_enabled", "search_results_enabled", "git_diff_enabled")
        wanted: dict[str, object] = {
            "secret_configuration": rules,
            "idle_policy": {"mode": "disabled"},  # A detached trial must not be taken for idleness.
            "llm_token_saving_policy": dict.fromkeys(savings, False),  # It would rewrite what the model sees.
        }
        path = f"runtimes/{self.runtime.id}"
        with refusal_of(f"the egress policy or the secret rule of {self.name}"):
            self.runtime.egress.set_policy(policy)
            revision = self.tenant.rest("GET", path)["revision"]
            self.tenant.rest("PATCH", path, params={"expected_revision": revision}, json=wanted)
        found = self.tenant.rest("GET", path)
        wanted |= {"egress_policy": policy.to_json(), "resources": {"requests": requests_of(manifest.runtime)}}
        for key, value in wanted.items():
            if not _holds(found.get(key), value):
                raise SetupError(f"Runta accepted the {key} of {self.name} but reports another, so nothing was started")

    def check_stub(self, name: str) -> None:
        """Unset is as good as the stub, which the gateway supplies itself."""
        if self._shell(f'[ "${{{name}:-{STUB}}}" = {STUB} ]')[0]:
            raise SetupError(
                f"${name} inside {self.name} is not the stub, and may be the key; check Runta's secret rules"
            )

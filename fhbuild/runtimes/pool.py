"""The runtimes that a command uses, each made once."""

import os
import sys
import threading
from pathlib import Path

from fhbuild.errors import ConfigError
from fhbuild.records.manifest import Manifest
from fhbuild.records.tries import Secrets
from fhbuild.records.variant import Variant
from fhbuild.runtimes.protocol import Runtime


def secret_of(manifest: Manifest) -> str | None:
    name = manifest.provider.secret_name
    key = os.environ.get(name or "", "").strip()  # A key file saved on Windows leaves a carriage return.
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{name} holds a line break or a character that no key has; export the key again")
    return key or None


def secrets_of(manifest: Manifest) -> Secrets:
    return Secrets(provider_key=secret_of(manifest), named={name: os.environ[name] for name in manifest.secret_names})


class Runtimes:
    def __init__(self, state: Path) -> None:
        self._state = state
        self._made: dict[tuple[str, str | None], Runtime] = {}
        self._lock = threading.RLock()

    def of(self, variant: Variant) -> Runtime:
        assert variant.manifest is not None
        settings = variant.settings
        return self.get(variant.manifest.runtime.kind, settings.ray_address if settings.executor == "ray" else None)

    def get(self, kind: str, ray_address: str | None = None) -> Runtime:
        with self._lock:
            if (kind, ray_address) not in self._made:
                self._made[kind, ray_address] = self._make(kind, ray_address)
            return self._made[kind, ray_address]

    def _make(self, kind: str, ray_address: str | None) -> Runtime:
        if kind == "runta":
            if ray_address:
                raise ConfigError("executor=ray places local and docker trials; drop it, or runtime=runta")
            from fhbuild.runtimes.runta import RuntaRuntime

            return RuntaRuntime(self._state)
        if not sys.platform.startswith("linux"):
            raise ConfigError(f"runtime={kind} needs Linux; use runtime=runta, or evidence= to score a run")
        if kind == "docker":
            from fhbuild.runtimes.docker import DockerRuntime as Host
        else:
            from fhbuild.runtimes.local import LocalRuntime as Host  # type: ignore[assignment]
        if ray_address is None:
            return Host(self._state)
        from fhbuild.runtimes.ray import RayRuntime

        return RayRuntime(self._state, Host(self._state), ray_address)

    def close(self) -> None:
        for runtime in self._made.values():
            runtime.close()

"""The host's package settings, lent to an install and kept out of what it freezes."""

import mmap
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from attrs import frozen

from fhbuild.checkpoint import registries
from fhbuild.checkpoint.toolchain import toolchain_of
from fhbuild.checkpoint.variables import LOGIN
from fhbuild.errors import SetupError
from fhbuild.records.manifest import Harness
from fhbuild.store.redaction import Redactor

SHORTEST_SECRET = 8
"""A shorter one is found by chance in any large install."""
_NETWORK = re.compile(r"(https?|all|no)_proxy|UV_(\w*INDEX\w*|FIND_LINKS|NATIVE_TLS)|COREPACK_NPM_REGISTRY", re.I)
_PIP_KEYS = re.compile(
    r"(extra-|no-)?index(-url)?|find-links|trusted-host|constraint|(client-)?cert|proxy|(default-)?timeout|retries"
)
_NPM_KEYS = re.compile(
    r"(@[^:]+:)?registry|//.+|_auth\w*|ca(\[\]|file)?|strict[-_]ssl|(https[-_]|no)?proxy|fetch[-_].+", re.IGNORECASE
)
_PLAIN_LOOPBACK = re.compile(r"http://((?:localhost|127[.\d]+)(?::\d+)?)(?![\w.-])")
_NPM_SECRET = re.compile(r"(?:_auth\w*|_password)\s*=\s*[\"']?([^\s\"']+)", re.IGNORECASE)


@frozen
class PackageSettings:
    variables: dict[str, str]
    npmrc: str
    named: dict[str, str]
    """The values of `harness.secrets`, which an install may need for a private repository."""

    @classmethod
    def of_host(cls, harness: Harness) -> PackageSettings:
        toolchain = toolchain_of(harness)
        variables = {name: value for name, value in os.environ.items() if _NETWORK.fullmatch(name)}
        if toolchain.python:
            pip = registries.pip_settings()
            variables |= {registries.pip_variable(key): pip[key] for key in pip if _PIP_KEYS.fullmatch(key)}
            # pip caches nothing from a plain HTTP index that it is not told to trust. It trusts the loopback anyway.
            trusted = [pip.get("trusted-host", ""), *_PLAIN_LOOPBACK.findall(LOGIN.sub("", " ".join(pip.values())))]
            if hosts := " ".join(trusted).strip():
                variables["PIP_TRUSTED_HOST"] = hosts
            variables = registries.uv_variables() | variables
        npm = registries.npm_settings() if toolchain.node else []
        npmrc = "\n".join(f"{key}={value}" for key, value in npm if _NPM_KEYS.fullmatch(key))
        return cls(variables, npmrc, {name: os.environ[name] for name in harness.secrets if name in os.environ})

    def paths(self) -> set[Path]:
        """The local indexes, wheel folders, constraints and certificates that they name."""
        values = [*self.variables.values(), *re.findall(r"(?:ca|cert|key)file\s*=\s*(\S+)", self.npmrc)]
        words = (word for value in values for word in value.split())
        paths = {Path(unquote(urlsplit(word).path) if word.startswith("file:") else word) for word in words}
        # A local index links to files in a folder beside its own.
        beside = {path.with_name(name) for path in paths if path.name == "simple" for name in ("files", "packages")}
        return {path for path in paths | beside if path.is_absolute() and path.exists()}

    def secrets(self) -> set[str]:
        logins = [login.rstrip("@") for login in LOGIN.findall(" ".join([*self.variables.values(), self.npmrc]))]
        passwords = [login.rpartition(":")[2] or login for login in logins]
        found = [*logins, *passwords, *map(unquote, passwords), *_NPM_SECRET.findall(self.npmrc), *self.named.values()]
        return {secret for secret in found if len(secret) >= SHORTEST_SECRET}

    def redact(self, log: bytes) -> bytes:
        return Redactor(self.secrets(), SHORTEST_SECRET).redacted(log)

    def require_none_frozen(self, prefix: Path) -> None:
        secrets = self.secrets()
        for path in prefix.rglob("*") if secrets else ():
            if not path.is_symlink() and path.is_file() and path.stat().st_size:
                with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    if any(content.find(secret.encode()) >= 0 for secret in secrets):
                        raise SetupError(
                            f"harness.install wrote a secret or a registry's login to {path.relative_to(prefix)}, "
                            "which trials could read; have the install delete that file"
                        )

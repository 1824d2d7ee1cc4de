"""The host's package settings, lent to an install and kept out of what it freezes."""

import mmap
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from attrs import frozen

from fhbuild.checkpoint import registries
from fhbuild.checkpoint.variables import LOGIN
from fhbuild.errors import SetupError
from fhbuild.records.manifest import Toolchain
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
_NPM_SECRET = re.compile(r"(?:_auth\w*|_password)\s*=\s*[\"']?([^\s\"']+)", re.IGNORECASE)


@frozen
class PackageSettings:
    variables: dict[str, str]
    npmrc: str

    @classmethod
    def of_host(cls, toolchain: Toolchain) -> "PackageSettings":
        variables = {name: value for name, value in os.environ.items() if _NETWORK.fullmatch(name)}
        if toolchain.python:
            pip = registries.pip_settings()
            variables |= {registries.pip_variable(key): pip[key] for key in pip if _PIP_KEYS.fullmatch(key)}
        npm = registries.npm_settings() if toolchain.node else []
        return cls(variables, "\n".join(f"{key}={value}" for key, value in npm if _NPM_KEYS.fullmatch(key)))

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
        found = [*logins, *passwords, *map(unquote, passwords), *_NPM_SECRET.findall(self.npmrc)]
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
                            f"harness.install wrote a login of the package settings to {path.relative_to(prefix)}, "
                            "which trials could read; have the install delete that file"
                        )

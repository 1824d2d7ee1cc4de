"""Where an image's name leads: the user's registries.conf and logins, read as Docker would read the name."""

import json
import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from fhbuild.errors import SetupError
from fhbuild.gateway.policy import is_on_this_machine
from fhbuild.store.content import read_text

DOCKER_HUB = "docker.io"


def settings_folders() -> tuple[Path, Path]:
    """The user's, then the machine's."""
    return Path.home() / ".config/containers", Path("/etc/containers")


def registry_of(name: str) -> str | None:
    first = name.partition("/")[0]
    return first if "/" in name and (first == "localhost" or "." in first or ":" in first) else None


def _is_loopback(location: str) -> bool:
    return is_on_this_machine(re.sub(r":\d+$", "", location.partition("/")[0]).strip("[]"))


class Registries:
    """registries.conf and its drop-in files. They are merged here, so that buildah can be given one."""

    def __init__(self) -> None:
        self._entries: dict[str, dict[str, Any]] = {}
        self._aliases: dict[str, str] = {}
        self._searched: list[str] = []
        self._helpers: list[str] = []
        user, machine = settings_folders()
        named = os.environ.get("CONTAINERS_REGISTRIES_CONF")
        mains = [Path(named)] if named else [each / "registries.conf" for each in (user, machine)]
        drop_ins = (path for each in (machine, user) for path in sorted(each.glob("registries.conf.d/*.conf")))
        for path in (*[path for path in mains if named or os.path.exists(path)][:1], *drop_ins):
            try:
                self._take_in(tomllib.loads(read_text(path)))
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                raise SetupError(f"{path} is not a registries.conf: {error}") from None

    def _take_in(self, settings: dict[str, Any]) -> None:
        older = settings.get("registries", {})
        for kind, key in (("insecure", "insecure"), ("block", "blocked")):
            for location in older.get(kind, {}).get("registries", ()):
                self._entries.setdefault(location, {"location": location})[key] = True
        for entry in settings.get("registry", ()):
            self._entries[entry.get("prefix") or entry["location"]] = entry
        self._aliases |= settings.get("aliases", {})
        self._searched = settings.get("unqualified-search-registries", self._searched)
        self._helpers = settings.get("credential-helpers", self._helpers)

    def qualified(self, name: str) -> str:
        """A short name is Docker Hub's, unless it has an alias or the registries to search leave the Hub out."""
        if registry_of(name):
            return name
        repository, tag = re.findall(r"([^:@]*)(.*)", name)[0]
        if alias := self._aliases.get(repository):
            return f"{alias}{tag}"
        return f"{self._searched[0] if self._searched and DOCKER_HUB not in self._searched else DOCKER_HUB}/{name}"

    def text_for(self, name: str) -> str:
        """One registries.conf to pull a qualified name with, in which every loopback registry may be plain HTTP."""
        registry = name.partition("/")[0]
        own: dict[str, Any] = {registry: {"location": registry}} if _is_loopback(registry) else {}
        entries = [
            {**_lenient(entry), "mirror": [_lenient(mirror) for mirror in entry.get("mirror", ())]}
            for entry in (own | self._entries).values()
        ]
        return f"registry = {_toml(entries)}\ncredential-helpers = {_toml(self._helpers)}\n"


def _lenient(endpoint: dict[str, Any]) -> dict[str, Any]:
    return {**endpoint, "insecure": True} if _is_loopback(endpoint.get("location") or DOCKER_HUB) else endpoint


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json.dumps(key)} = {_toml(item)}' for key, item in value.items())}}}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value, default=str)


def stored_logins(registry: str) -> dict[str, object] | None:
    """An auth file for a registry whose login is in Docker's credsStore. buildah reads Docker's other logins itself."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        folder = os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker"
        settings = json.loads(Path(folder, "config.json").read_bytes())
        servers = [server for server, login in settings["auths"].items() if registry in server and not login]
        if servers and registry not in settings.get("credHelpers", {}):
            return {"credHelpers": {registry: settings["credsStore"]}}
    return None

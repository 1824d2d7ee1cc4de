"""Package registries, as this machine's own pip, npm and apt are set to reach them."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from fhbuild.checkpoint.variables import LOGIN
from fhbuild.errors import SetupError
from fhbuild.records.manifest import Egress
from fhbuild.store.content import read_text

# pip has no command that prints the host of its default index's files.
_ASK_PIP = """
import json, sys
sys.path += sys.argv[1:]
from pip._internal.configuration import Configuration
from pip._internal.models.index import PyPI
settings = Configuration(isolated=False)
settings.load()
items = [item for key, value in settings.items() for item in (value.items() if type(value) is dict else [(key, value)])]
print(json.dumps([dict(items), PyPI.simple_url, PyPI.file_storage_domain]))
"""
_PIP_SECTIONS = ("global", "install", ":env:")
"""Later ones win."""
_PIP_SOURCES = ("index-url", "extra-index-url", "find-links")
_NPM_REGISTRY = re.compile(r"(@[^:]+:)?registry")
_NPM_VARIABLE = "npm_config_"
_URL = re.compile(r"https?://[^\s']+")


def _ask(client: str, *words: str) -> str:
    try:
        return subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True, cwd="/"
        ).stdout
    except (OSError, subprocess.CalledProcessError):
        fix = f"install {client}, or take it out of egress.registries and add its hosts to egress.hosts"
        raise SetupError(f"{client} could not be asked for its settings; {fix}") from None


@cache
def _pip() -> tuple[dict[str, str], str, str]:
    """A virtual environment may have no pip, so the copy that Python bundles comes last on the path."""
    bundler = importlib.util.find_spec("ensurepip")
    folders = [*((bundler and bundler.submodule_search_locations) or ()), "/usr/share/python-wheels"]
    wheels = (str(wheel) for folder in folders for wheel in Path(folder).glob("**/pip-*.whl"))
    items, default_index, default_files = json.loads(_ask("pip", sys.executable, "-c", _ASK_PIP, *wheels))
    sections = ((f"{section}.", key) for section in _PIP_SECTIONS for key in items)
    settings = {key.removeprefix(section): items[key] for section, key in sections if key.startswith(section)}
    return settings, default_index, default_files


def pip_settings() -> dict[str, str]:
    """From all of pip's files and variables, logins included."""
    return dict(_pip()[0])


@cache
def _npm() -> dict[str, object]:
    """npm leaves out whatever holds a login."""
    return dict(json.loads(_ask("npm", "npm", "config", "list", "--json")))


def npm_settings() -> list[tuple[str, str]]:
    """From npm's files and variables, logins included. The last one wins. It needs no npm."""
    chosen = {
        name[len(_NPM_VARIABLE) :]: value
        for name, value in os.environ.items()
        if name.lower().startswith(_NPM_VARIABLE)
    }
    variables = {key if "//" in key or key[:1] == "_" else key.lower().replace("_", "-"): chosen[key] for key in chosen}
    shared = [str(_npm()["globalconfig"])] if shutil.which("npm") else []
    files = map(Path, (*shared, variables.get("userconfig") or Path.home() / ".npmrc"))
    lines = (line.partition("=") for path in files if path.is_file() for line in read_text(path).splitlines())
    return [*((key.strip(), os.path.expandvars(value.strip(" \t\"'"))) for key, _, value in lines), *variables.items()]


def _npm_registries() -> dict[str, str]:
    registries = {key: value for key, value in npm_settings() if _NPM_REGISTRY.fullmatch(key)}
    return registries | {"registry": registries.get("registry") or str(_npm()["registry"])}


def _pip_urls() -> list[str]:
    settings, default_index, default_files = _pip()
    sources = {"index-url": default_index} | settings
    urls = _URL.findall(" ".join(sources.get(key, "") for key in _PIP_SOURCES))
    is_default = urlsplit(default_index).hostname in {urlsplit(url).hostname for url in urls}
    return [*urls, *([f"https://{default_files}"] if is_default else [])]


def _npm_urls() -> list[str]:
    return list(_npm_registries().values())


def _apt_urls() -> list[str]:
    listed = _ask("apt", "apt-get", "update", "--print-uris")
    # A mirror+file: source is the path of a list of URLs, followed by the path within them.
    lists = {Path(name) for name in re.findall(r"mirror\+file:/*(/[^\s']+?)/dists/", listed)}
    return _URL.findall(" ".join([listed, *(path.read_text() for path in lists if path.is_file())]))


def hosts(client: str) -> set[str]:
    """With a port only where the settings give one."""
    urls = {"pip": _pip_urls, "npm": _npm_urls, "apt": _apt_urls}[client]()
    return {urlsplit(LOGIN.sub("", url)).netloc.lower() for url in urls} - {""}


def allowed_hosts(egress: Egress) -> tuple[str, ...]:
    return tuple(sorted({*egress.hosts, *(host for client in egress.registries for host in hosts(client))}))


def public_variables(clients: Collection[str]) -> dict[str, str]:
    """What points a task's pip and npm at the same registries, with no login."""
    variables: dict[str, str] = {}
    if "pip" in clients:
        settings = pip_settings()
        variables |= {pip_variable(key): " ".join(_URL.findall(settings.get(key, ""))) for key in _PIP_SOURCES}
        variables["PIP_TRUSTED_HOST"] = settings.get("trusted-host", "")
    if "npm" in clients:
        variables["npm_config_registry"] = _npm_registries()["registry"]
    return {name: LOGIN.sub("", value) for name, value in variables.items() if value}


def pip_variable(key: str) -> str:
    return f"PIP_{key.upper().replace('-', '_')}"

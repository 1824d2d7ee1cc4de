"""Package registries: each client's own default, and the mirrors that this machine's clients are set to use.

Every host comes from the clients themselves. One that this machine lacks never stops a run.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from fhbuild.checkpoint import conda
from fhbuild.checkpoint.toolchain import DEFAULT_NODE, PREFIX
from fhbuild.checkpoint.variables import LOGIN
from fhbuild.errors import SetupError
from fhbuild.records.manifest import Egress
from fhbuild.records.values import as_text, tables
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
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}")


def _ask(*words: str | Path, env: Mapping[str, str] | None = None) -> str | None:
    """A client's answer; None if it is missing or fails."""
    try:
        return subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True, cwd="/", env=env
        ).stdout
    except OSError, subprocess.CalledProcessError:
        return None


@cache
def _pip() -> tuple[dict[str, str], list[str]]:
    """pip's settings and default URLs. A virtual environment may have no pip, so Python's bundled copy comes last."""
    bundler = importlib.util.find_spec("ensurepip")
    folders = [*((bundler and bundler.submodule_search_locations) or ()), "/usr/share/python-wheels"]
    wheels = (str(wheel) for folder in folders for wheel in Path(folder).glob("**/pip-*.whl"))
    answer = _ask(sys.executable, "-c", _ASK_PIP, *wheels)
    if answer is None:
        raise SetupError("pip could not be asked for its settings; check that `python -m pip config list` works")
    items, default_index, default_files = json.loads(answer)
    sections = ((f"{section}.", key) for section in _PIP_SECTIONS for key in items)
    settings = {key.removeprefix(section): items[key] for section, key in sections if key.startswith(section)}
    return settings, [default_index, f"https://{default_files}"]


def pip_settings() -> dict[str, str]:
    """From all of pip's files and variables, logins included."""
    return dict(_pip()[0])


def pip_variable(key: str) -> str:
    return f"PIP_{key.upper().replace('-', '_')}"


def _pip_mirrors() -> dict[str, list[str]]:
    return {key: _URL.findall(pip_settings().get(key, "")) for key in _PIP_SOURCES}


def _uv_index() -> str | None:
    """The index that this machine's uv uses in place of its default."""
    given = [os.environ.get(name, "") for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")]
    for folder in (os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "/etc"):
        with suppress(OSError, ValueError):
            settings = tomllib.loads(Path(folder, "uv/uv.toml").read_text(encoding="utf-8-sig"))
            given += [as_text(index.get("url")) for index in tables(settings.get("index")) if index.get("default")]
            given.append(as_text(settings.get("index-url")))
    return next(iter(_URL.findall(" ".join(given))), None)


def uv_variables() -> dict[str, str]:
    """Points uv, which reads none of pip's settings, at the mirrors. Logins are included.

    UV_DEFAULT_INDEX would beat a command's own `--index-url`, which UV_INDEX_URL does not.
    """
    mirrors = _pip_mirrors()
    variables = {
        "UV_INDEX_URL": _uv_index() or " ".join(mirrors["index-url"]),
        "UV_EXTRA_INDEX_URL": " ".join(mirrors["extra-index-url"]),
        "UV_FIND_LINKS": ",".join(mirrors["find-links"]),
        "UV_INSECURE_HOST": " ".join(pip_settings().get("trusted-host", "").split()),
    }
    return {name: value for name, value in variables.items() if value}


@cache
def _npm() -> dict[str, object]:
    """npm leaves out whatever holds a login."""
    return dict(json.loads(_ask("npm", "config", "list", "--json") or "{}"))


def npm_settings() -> list[tuple[str, str]]:
    """From npm's files and variables, logins included. The last one wins. It needs no npm."""
    chosen = {
        name[len(_NPM_VARIABLE) :]: value
        for name, value in os.environ.items()
        if name.lower().startswith(_NPM_VARIABLE)
    }
    variables = {key if "//" in key or key[:1] == "_" else key.lower().replace("_", "-"): chosen[key] for key in chosen}
    files = map(Path, (as_text(_npm().get("globalconfig")), variables.get("userconfig") or Path.home() / ".npmrc"))
    lines = (line.partition("=") for path in files if path.is_file() for line in read_text(path).splitlines())
    return [*((key.strip(), os.path.expandvars(value.strip(" \t\"'"))) for key, _, value in lines), *variables.items()]


def _npm_mirrors() -> dict[str, str]:
    return {key: value for key, value in npm_settings() if _NPM_REGISTRY.fullmatch(key)}


@cache
def _npm_default() -> str:
    """Asks npm with its settings hidden. A machine with no npm borrows that of the Node toolchain."""
    question = ("config", "get", "registry", f"--userconfig={os.devnull}", f"--globalconfig={os.devnull}/none")
    variables = {name: value for name, value in os.environ.items() if not name.lower().startswith(_NPM_VARIABLE)}
    answer = _ask("npm", *question, env=variables) if shutil.which("npm") else None
    if answer is None:
        with suppress(SetupError, OSError):
            node, _ = conda.kept([f"nodejs={DEFAULT_NODE}"], f"{PREFIX}/node", Path(os.devnull))
            answer = _ask(node / "bin/node", node / "bin/npm", *question, env=variables)
    if answer is None:
        problem = "npm's default registry is not allowed, as there is no npm to ask for it"
        print(f"WARNING: {problem}; if a task needs it, install npm or add it to egress.hosts", file=sys.stderr)
    return (answer or "").strip()


def _apt_urls() -> list[str]:
    listed = _ask("apt-get", "update", "--print-uris") or ""
    # A mirror+file: source is the path of a list of URLs, followed by the path within them.
    lists = {Path(name) for name in re.findall(r"mirror\+file:/*(/[^\s']+?)/dists/", listed)}
    return _URL.findall(" ".join([listed, *(path.read_text() for path in lists if path.is_file())]))


def _hosts_of(urls: Iterable[str]) -> set[str]:
    """With a port where a URL gives one, and always on the loopback, of which a trial gets single ports."""
    found = set()
    for parts in (urlsplit(LOGIN.sub("", url)) for url in urls):
        port = {"http": ":80", "https": ":443"}.get(parts.scheme, "") if _LOOPBACK.fullmatch(parts.netloc) else ""
        found.add(parts.netloc.lower() + port)
    return found - {""}


def _mirror_urls(client: str) -> list[str]:
    if client == "pip":
        return [url for urls in _pip_mirrors().values() for url in urls]
    return list(_npm_mirrors().values()) if client == "npm" else []


def hosts(client: str) -> set[str]:
    """A client's mirrors and its default alike: a tool that does not read the mirror's setting goes to the default."""
    if client == "apt":
        return _hosts_of(_apt_urls())
    others = [*_pip()[1], _uv_index() or ""] if client == "pip" else [_npm_default()]
    return _hosts_of([*_mirror_urls(client), *others])


def allowed_hosts(egress: Egress) -> tuple[str, ...]:
    return tuple(sorted({*egress.hosts, *(host for client in egress.registries for host in hosts(client))}))


def changed_hosts(egress: Egress, before: Collection[str], now: Collection[str]) -> list[str]:
    """The mirrors that were added (+) or dropped (-) since a run's earlier trials.

    The clients' defaults do not count, nor do apt's hosts, which belong to each task's image.
    """
    mirrors = _hosts_of(url for client in egress.registries for url in _mirror_urls(client))
    had, has = ({re.sub(r":(80|443)$", "", host) for host in each} for each in (before, now))
    added = has.intersection(re.sub(r":(80|443)$", "", host) for host in mirrors) - had
    dropped = set() if "apt" in egress.registries else had - has
    return [*(f"+{host}" for host in sorted(added)), *(f"-{host}" for host in sorted(dropped))]


def public_variables(clients: Collection[str]) -> dict[str, str]:
    """What points a task's pip, uv and npm at the mirrors, with no login."""
    variables: dict[str, str] = {}
    if "pip" in clients:
        variables |= {pip_variable(key): " ".join(urls) for key, urls in _pip_mirrors().items()} | uv_variables()
        variables["PIP_INDEX_URL"] = variables["PIP_INDEX_URL"] or variables.get("UV_INDEX_URL", "")
        variables["PIP_TRUSTED_HOST"] = pip_settings().get("trusted-host", "")
    if "npm" in clients:
        variables["npm_config_registry"] = _npm_mirrors().get("registry", "")
    return {name: LOGIN.sub("", value) for name, value in variables.items() if value}

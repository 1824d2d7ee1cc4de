"""Which hosts a trial may reach, and by which way this machine reaches them."""

import ipaddress
import re
import ssl
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from attrs import evolve
from yarl import URL

from fhbuild.records.convert import structure
from fhbuild.records.ledger import Phase
from fhbuild.records.manifest import Manifest
from fhbuild.records.task import Task
from fhbuild.sandbox.network import Endpoint, Ports

APT_SOURCES = ("etc/apt/sources.list", "etc/apt/sources.list.d/*", "etc/apt/mirrors/*", "etc/apt/apt-mirrors.txt")
"""The files of an image that say where its apt goes."""
THIS_MACHINE = "host.docker.internal"
"""What a trial calls this machine's loopback, since `localhost` is its own."""
_HOST_NAME = re.compile(r"[a-z0-9_.-]+")
_URL_HOST = re.compile(r"https?://(?:[^/@\s]+@)?([a-z0-9_.-]+(?::\d+)?)")


def is_on_this_machine(host: str) -> bool:
    """Loopback, or link-local, where a cloud keeps a machine's credentials."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


@cache
def tls_settings() -> ssl.SSLContext:
    """Without Python's strict check, which rejects an authority with no key identifier, such as Runta's."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def outer_proxy(url: URL) -> URL | None:
    """The proxy that this machine's own variables name for `url`."""
    proxies = getproxies_environment()
    proxy = proxies.get(url.scheme)
    if not proxy or is_on_this_machine(url.host or "") or proxy_bypass_environment(f"{url.host}:{url.port}", proxies):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def _split(pattern: str) -> tuple[str, int | None]:
    host, _, port = pattern.lower().partition(":")
    return (host, int(port)) if port.isdecimal() and 0 < int(port) < 1 << 16 else (pattern.lower(), None)


def _matches(patterns: Iterable[str], host: str, port: int | None) -> bool:
    """With no `port`: on any port."""
    return any(
        (host.endswith(name[1:]) if name.startswith("*.") else host == name) and (only in (None, port) or port is None)
        for name, only in map(_split, patterns)
    )


def apt_hosts(sources: str) -> list[str]:
    """The hosts in the text of an image's APT_SOURCES, but for those that are the trial's own."""
    found = _URL_HOST.findall(re.sub("#.*", "", sources.lower()))
    return [host for host in dict.fromkeys(found) if not is_on_this_machine(_split(host)[0])]


def _names_in_hosts_file() -> set[str]:
    return {name for line in Path("/etc/hosts").read_text().splitlines() for name in line.partition("#")[0].split()[1:]}


class HostPolicy:
    """With no task it is that of an image's build, which no allowlist binds."""

    def __init__(self, manifest: Manifest, allowed_hosts: Iterable[str], task: Task | None) -> None:
        egress, provider = manifest.egress, manifest.provider
        self._is_open = egress.mode == "open" or task is None
        self._has_apt = "apt" in egress.registries
        # The list may have the provider's host for a runtime's own firewall; that opens nothing here.
        self._patterns = [host for host in allowed_hosts if host != provider.host or host in egress.hosts]
        self._named = [pattern for pattern in self._patterns if not pattern.startswith("*")]
        self._provider = URL(provider.base_url or "")
        self._task = self._whole_task = task
        self._steps = iter(task.steps if task else ())

    def begin_step(self) -> None:
        """As each agent phase begins. The network settings of a task's step come before those of the task."""
        if (task := self._whole_task) and (step := next(self._steps, None)):
            own = structure({**step, "id": task.id, "folder": task.folder}, Task)
            verifier = own.verifier if own.verifier.network_mode else task.verifier
            is_shared = own.verifier.environment_mode == "shared"
            environment = None if is_shared else own.verifier.environment or task.verifier.environment
            agent = own.agent if own.agent.network_mode else task.agent
            self._task = evolve(task, agent=agent, verifier=evolve(verifier, environment=environment))

    def allow_apt(self, sources: str) -> None:
        """Allow the hosts in an image's APT_SOURCES. Only the user can name this machine, as by its /etc/hosts."""
        if self._has_apt:
            hosts = apt_hosts(sources)
            self._patterns += hosts
            self._named += [host for host in hosts if _split(host)[0] in _names_in_hosts_file()]

    def lent_ports(self) -> dict[Endpoint, str]:
        """The services on this machine's loopback that are named with a port: the name of each, by its address."""
        return {
            (host if host.startswith("127.") else "127.0.0.1", port): host
            for host, port in map(_split, self._named)
            if port and re.fullmatch(r"127(\.\d+){3}|(.*\.)?localhost", host) and not self._is_provider(host, port)
        }

    def ports(self) -> Ports:
        named = {port for _, port in map(_split, self._patterns) if port}
        return Ports(lent=list(self.lent_ports()), named=sorted({22, 80, 443, *named}))

    def real_name(self, name: str) -> str:
        if name != THIS_MACHINE:
            return name
        return next((own for own in ("localhost", "127.0.0.1") if _matches(self._named, own, None)), name)

    def allows_name(self, phase: Phase, host: str) -> bool:
        """On some port."""
        return bool(_HOST_NAME.fullmatch(host)) and self.allows(phase, host, None)

    def allows(self, phase: Phase, host: str, port: int | None) -> bool:
        by_egress = self._is_open or _matches(self._patterns, host, port)
        return by_egress and self._task_allows(phase, host, port) and not self._is_provider(host, port)

    def allows_address(self, host: str, port: int, address: str) -> bool:
        """A wildcard or open egress does not reach this machine's own services, whatever a name resolves to."""
        if not is_on_this_machine(address):
            return True
        return _matches(self._named, host, port) and not self._is_provider(address, port)

    def greets_provider(self, first_bytes: bytes) -> bool:
        """A TLS greeting for the provider, sent to another host. Runta's proxy would add the key to such a call."""
        name = (self._provider.raw_host or "").encode()
        server_name = len(name).to_bytes(2) + name
        is_remote = bool(name) and not is_on_this_machine(name.decode())
        return is_remote and first_bytes.startswith(b"\x16") and server_name in first_bytes.lower()

    def _is_provider(self, host: str, port: int | None) -> bool:
        """A connection to the provider would be unmetered. One on this machine shares its host with other services."""
        if is_on_this_machine(self._provider.host or ""):
            return is_on_this_machine(host) and port == self._provider.port
        return host == self._provider.raw_host

    def _task_allows(self, phase: Phase, host: str, port: int | None) -> bool:
        task = self._task
        if task is None or phase in ("restore", "setup"):
            return True
        rules = task.agent if phase == "agent" else task.verifier
        if phase != "agent" and task.verifier.environment:
            task = evolve(task, environment=task.verifier.environment)
        mode = task.network_mode(rules)
        if mode == "allowlist":
            return _matches(rules.allowed_hosts or task.environment.allowed_hosts, host, port)
        return mode == "public"

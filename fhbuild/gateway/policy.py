"""Which hosts a trial may reach, and by which way this machine reaches them."""

import ipaddress
from collections.abc import Iterable
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from attrs import evolve
from yarl import URL

from fhbuild.records.ledger import Phase
from fhbuild.records.task import Task
from fhbuild.records.tries import WorkerSpec


def is_on_this_machine(host: str) -> bool:
    """Loopback, or link-local, where a cloud keeps a machine's credentials."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


def outer_proxy(url: URL) -> URL | None:
    """The proxy that this machine's own variables name for `url`."""
    proxies = getproxies_environment()
    proxy = proxies.get(url.scheme)
    if not proxy or is_on_this_machine(url.host or "") or proxy_bypass_environment(f"{url.host}:{url.port}", proxies):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def _matches(patterns: Iterable[str], host: str, port: int) -> bool:
    names = (host, f"{host}:{port}")
    return any(
        name.endswith(pattern[1:]) if pattern.startswith("*.") else name == pattern
        for pattern in map(str.lower, patterns)
        for name in names
    )


class HostPolicy:
    def __init__(self, spec: WorkerSpec, task: Task) -> None:
        egress, provider = spec.manifest.egress, spec.manifest.provider
        self._is_open = egress.mode == "open"
        # The record may list the provider's host for a runtime's own firewall; that opens nothing here.
        self._patterns = [host for host in spec.record.allowed_hosts if host != provider.host or host in egress.hosts]
        self._provider = URL(provider.base_url or "")
        self._task = task

    def allows(self, phase: Phase, host: str, port: int) -> bool:
        by_egress = self._is_open or _matches(self._patterns, host, port)
        return by_egress and self._task_allows(phase, host, port) and not self._is_provider(host, port)

    def allows_address(self, host: str, port: int, address: str) -> bool:
        """A wildcard or open egress does not reach this machine's own services, whatever a name resolves to."""
        if not is_on_this_machine(address):
            return True
        named = _matches((pattern for pattern in self._patterns if not pattern.startswith("*")), host, port)
        return named and not self._is_provider(address, port)

    def greets_provider(self, first_bytes: bytes) -> bool:
        """A TLS greeting for the provider, sent to another host. Runta's proxy would add the key to such a call."""
        name = (self._provider.raw_host or "").encode()
        server_name = len(name).to_bytes(2) + name
        is_remote = bool(name) and not is_on_this_machine(name.decode())
        return is_remote and first_bytes.startswith(b"\x16") and server_name in first_bytes.lower()

    def _is_provider(self, host: str, port: int) -> bool:
        """A tunnel to the provider would be unmetered. One on this machine shares its host with other services."""
        if is_on_this_machine(self._provider.host or ""):
            return is_on_this_machine(host) and port == self._provider.port
        return host == self._provider.raw_host

    def _task_allows(self, phase: Phase, host: str, port: int) -> bool:
        if phase in ("restore", "setup"):
            return True
        task = self._task
        rules = task.agent if phase == "agent" else task.verifier
        if phase != "agent" and task.verifier.environment:
            task = evolve(task, environment=task.verifier.environment)
        mode = task.network_mode(rules)
        if mode == "allowlist":
            return _matches(rules.allowed_hosts or task.environment.allowed_hosts, host, port)
        return mode == "public"

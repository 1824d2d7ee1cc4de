"""The addresses and names that Docker would give the services of a task's Compose file."""

from collections.abc import Iterator
from ipaddress import IPv4Network, ip_network
from pathlib import Path
from typing import Any

from attrs import frozen

from fhbuild.errors import SetupError
from fhbuild.gateway.egress.router import Peers
from fhbuild.runners.adapter.compose import COMPOSE_FILE, MAIN, task_document
from fhbuild.sandbox.network import ADDRESS, Link

_SPARE_SUBNETS = ip_network(f"{ADDRESS}/16", strict=False)


@frozen
class Host:
    """A network namespace, and the services that live in it."""

    services: list[str]
    hostname: str
    links: list[Link]
    hosts_file: list[tuple[str, str]]


@frozen
class ComposeNetwork:
    hosts: list[Host]
    """The one with `main` is last."""
    peers: Peers


def topology_of(context: Path) -> ComposeNetwork:
    document = task_document(context)
    try:
        return _Planner({MAIN: {}} | document["services"], document.get("networks") or {}).topology()
    except (AttributeError, KeyError, TypeError, ValueError, StopIteration, RecursionError) as error:
        fix = "write its networks, addresses and network modes as plain values"
        raise SetupError(f"{context / COMPOSE_FILE} has a network that cannot be laid out ({error!r}); {fix}") from None


def _table(value: Any) -> dict[str, dict[str, Any]]:
    """Compose takes a list of names, or a table of names and their settings."""
    return {name: (value[name] if isinstance(value, dict) else None) or {} for name in value}


class _Planner:
    def __init__(self, services: dict[str, dict[str, Any]], networks: dict[str, Any]) -> None:
        self._services, self._networks = services, _table({"default": None} | networks)
        self._joined = {name: self._networks_of(name) for name in services if self._owner(name) == name}
        self._links: dict[tuple[str, str], Link] = {}
        chosen = {name: pool for name in self._networks if (pool := self._pool(name))}
        taken = [ip_network(pool["subnet"]) for pool in chosen.values()]
        spare = (each for each in _SPARE_SUBNETS.subnets(new_prefix=24) if not any(map(each.overlaps, taken)))
        for network in self._networks:
            self._assign(network, chosen.get(network) or {"subnet": next(spare)})

    def _owner(self, service: str) -> str:
        """The service whose namespace this one shares. Those on the host's network share one another's loopback."""
        mode = self._services[service].get("network_mode") or ""
        if mode.startswith("service:"):
            return self._owner(mode.removeprefix("service:"))
        is_with_main = mode == "host" and self._services[MAIN].get("network_mode") == "host"
        return MAIN if is_with_main else service

    def _networks_of(self, service: str) -> dict[str, dict[str, Any]]:
        settings = self._services[service]
        joined = {} if settings.get("network_mode") == "none" else _table(settings.get("networks") or ["default"])
        if unknown := joined.keys() - self._networks.keys():
            raise KeyError(*unknown)
        return joined

    def _pool(self, network: str) -> dict[str, Any] | None:
        pools = (self._networks[network].get("ipam") or {}).get("config") or ()
        return next((pool for pool in pools if "subnet" in pool and ip_network(pool["subnet"]).version == 4), None)

    def _assign(self, network: str, pool: dict[str, Any]) -> None:
        subnet = IPv4Network(pool["subnet"])
        router = pool.get("gateway") or str(subnet[1])
        fixed = {name: own[network].get("ipv4_address") for name, own in self._joined.items() if network in own}
        free = (each for each in map(str, subnet.hosts()) if each != router and each not in fixed.values())
        leads_out = not self._networks[network].get("internal")
        for service, address in fixed.items():
            self._links[service, network] = Link(address or next(free), router, subnet.prefixlen, leads_out)

    def topology(self) -> ComposeNetwork:
        peers = {link.address: dict(self._seen_by(service)) for (service, _), link in self._links.items()}
        return ComposeNetwork([self._host(name) for name in sorted(self._joined, key=lambda name: name == MAIN)], peers)

    def _seen_by(self, asker: str) -> Iterator[tuple[str, str]]:
        linked = [str(each).partition(":") for each in self._services[asker].get("links") or ()]
        for (service, network), link in self._links.items():
            if network in self._joined[asker]:
                names = [service, *(self._services[service].get(key) for key in ("container_name", "hostname"))]
                names += self._joined[service][network].get("aliases") or ()
                names += [alias for target, _, alias in linked if target == service]
                yield from ((str(name).lower(), link.address) for name in names if name)

    def _host(self, service: str) -> Host:
        settings = self._services[service]
        hostname = str(settings.get("hostname") or service)
        links = [self._links[service, network] for network in self._joined[service]]
        lines = [*_extra_hosts(settings.get("extra_hosts") or ()), *((hostname, link.address) for link in links)]
        return Host([name for name in self._services if self._owner(name) == service], hostname, links, lines)


def _extra_hosts(given: Any) -> Iterator[tuple[str, str]]:
    """Without Docker's `host-gateway`: this machine is reached only as the egress policy names it."""
    for entry in [f"{name}={address}" for name, address in given.items()] if isinstance(given, dict) else given:
        name, _, address = entry.partition("=" if "=" in entry else ":")
        if address != "host-gateway":
            yield name, address.strip("[]")

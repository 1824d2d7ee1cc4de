"""All that touches Ray: the connection, reservations, and calls to a given node."""

import hashlib
import logging
import os
import secrets
import socket
import subprocess
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fhbuild.errors import FhbuildError, SetupError, TransportError
from fhbuild.runtimes.host import HostRuntime
from fhbuild.runtimes.ray.node import CHUNK_BYTES, Node, NodeLost

NAMESPACE = "fhbuild"
PATIENCE_SECONDS = 180.0
"""For a silent node: longer than Ray takes to declare one dead."""
_THREADS = 64


def _connect(address: str) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if address != "auto":
            # Ray retries a dead address for minutes, and takes "local" for a cluster that dies with this command.
            url = urlsplit(address if "://" in address else f"//{address}")
            if not url.port:
                raise ValueError("it has no port")
            socket.create_connection((url.hostname, url.port), timeout=10).close()
        ray.init(address, namespace=NAMESPACE, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise TransportError(
            f"no Ray cluster could be joined at ray_address={address} ({' '.join(str(error).split())[:200]}); "
            "start one with `ray start --head`, or give its HOST:PORT"
        ) from None


class Cluster:
    def __init__(self, address: str, kind: type[HostRuntime]) -> None:
        if not ray.is_initialized():
            _connect(address)
        self._kind = kind
        self._agents: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._deliveries: dict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)

    def nodes(self) -> dict[str, dict[str, float]]:
        """The resources of each live node that takes work, by its id."""
        known = ray.nodes()  # type: ignore[no-untyped-call]
        return {node["NodeID"]: node["Resources"] for node in known if node["Alive"] and "CPU" in node["Resources"]}

    def _reservation(self, name: str) -> PlacementGroup | None:
        try:
            group: PlacementGroup = ray.util.get_placement_group(name)
        except ValueError:
            return None
        return group

    def reserve(self, name: str, cpus: float, memory_mb: float) -> str | None:
        """The node that Ray has set aside for `name`, or None while the request waits in Ray's queue."""
        group = self._reservation(name)
        if group is None:
            bundle = {"CPU": cpus, "memory": memory_mb * 2**20}
            # As on one machine, a trial that is too large for every node gets all of the largest.
            largest = max(
                self.nodes().values(), key=lambda has: min(has[key] / bundle[key] for key in bundle), default=bundle
            )
            bundle = {key: min(bundle[key], largest[key]) for key in bundle}
            group = ray.util.placement_group([bundle], name=name, lifetime="detached")
        if not group.wait(timeout_seconds=1):
            return None
        return ray.util.placement_group_table(group)["bundles_to_node_id"][0] or None

    def release(self, name: str) -> None:
        if group := self._reservation(name):
            ray.util.remove_placement_group(group)

    def _agent(self, node: str) -> Any:
        with self._lock:
            if node not in self._agents:
                here = NodeAffinitySchedulingStrategy(node, soft=False)
                agent = ray.remote(Node).options(num_cpus=0, max_concurrency=_THREADS, scheduling_strategy=here)
                self._agents[node] = agent.remote(self._kind)
            return self._agents[node]

    def call(self, node: str, method: str, *arguments: object) -> Any:
        """Run a method of `Node` there. Its arguments go straight to that node, and Ray stores and logs none."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            agent = self._agent(node)
            try:
                return ray.get(getattr(agent, method).remote(*arguments))
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, FhbuildError):
                    kind = TransportError if isinstance(error.cause, TransportError) else SetupError
                    raise kind(f"on the Ray node {node[:8]}: {error.cause}") from None
                raise TransportError(
                    f"the Ray node {node[:8]} failed ({error.cause!r}); mend it and run again"
                ) from None
            except ray.exceptions.RayError as error:
                if node not in self.nodes():
                    raise NodeLost from None
                if time.monotonic() > deadline or getattr(error, "actor_init_failed", False):
                    problem = str(error).strip().rpartition("\n")[2][:200]
                    raise TransportError(
                        f"the Ray node {node[:8]} does not answer ({problem}); check that it has fhbuild installed"
                    ) from None
            with self._lock:
                if self._agents.get(node) is agent:
                    del self._agents[node]
            time.sleep(1)

    def deliver(self, node: str, folder: Path, place: str) -> None:
        """Copy `folder` to a node that lacks it. `place` must stand for its content."""
        with self._deliveries[node, place]:
            if self.call(node, "has", place):
                return
            parcel, digest, offset = secrets.token_hex(8), hashlib.sha256(), 0
            with subprocess.Popen(["tar", "-cf", "-", "-C", folder, "."], stdout=subprocess.PIPE) as tar:
                while tar.stdout and (chunk := tar.stdout.read(CHUNK_BYTES)):
                    self.call(node, "receive", place, parcel, offset, chunk)
                    digest.update(chunk)
                    offset += len(chunk)
            if tar.returncode:
                raise SetupError(f"{folder} could not be read whole; check its files' permissions")
            self.call(node, "unpack", place, parcel, digest.hexdigest())

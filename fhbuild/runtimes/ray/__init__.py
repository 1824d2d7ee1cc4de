"""The workers of `local` and `docker` on a Ray cluster.

Ray picks a node for each try and holds its CPUs and memory, as a detached placement group. The worker is the same
detached process as on one machine, so it needs neither the controller nor any Ray worker to stay alive.
"""

from fhbuild.runtimes.ray.runtime import RayRuntime

__all__ = ["RayRuntime"]

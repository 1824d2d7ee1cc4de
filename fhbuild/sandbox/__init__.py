"""Confinement by Linux namespaces, with no daemon and no privilege."""

from fhbuild.sandbox.cgroups import Caps
from fhbuild.sandbox.handle import Room, Sandbox, release, require_namespaces
from fhbuild.sandbox.host import SYSTEM_PATH, HostRoot, Interpreter, ca_variables, lend, warm_up
from fhbuild.sandbox.rootfs import Mount, RootFS

__all__ = [
    "SYSTEM_PATH",
    "Caps",
    "HostRoot",
    "Interpreter",
    "Mount",
    "Room",
    "RootFS",
    "Sandbox",
    "ca_variables",
    "lend",
    "release",
    "require_namespaces",
    "warm_up",
]

"""Confinement by Linux namespaces, with no daemon and no privilege."""

from fhbuild.sandbox.cgroups import Caps
from fhbuild.sandbox.handle import Room, Sandbox, release, require_namespaces
from fhbuild.sandbox.host import SYSTEM_PATH, Interpreter, Mount, ca_variables, lend, warm_up

__all__ = [
    "SYSTEM_PATH",
    "Caps",
    "Interpreter",
    "Mount",
    "Room",
    "Sandbox",
    "ca_variables",
    "lend",
    "release",
    "require_namespaces",
    "warm_up",
]

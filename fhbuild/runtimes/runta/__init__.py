"""Trials on Runta: one golden checkpoint, and a fresh runtime restored from it for each try.

`tenant` and `machine` wrap the SDK, which is imported only when the service is needed. `setup.sh` and `guest` run
inside a runtime.
"""

from fhbuild.runtimes.runta.runtime import RuntaRuntime

__all__ = ["RuntaRuntime"]

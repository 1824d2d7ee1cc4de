"""A harness's only way out: a metered relay to the model, and an allowlist for other hosts."""

from fhbuild.gateway.server import Gateway

__all__ = ["Gateway"]

"""The way to other hosts: the far side of a trial's network, which any client can use with no proxy setting."""

from fhbuild.gateway.egress.router import Router, build_egress

__all__ = ["Router", "build_egress"]

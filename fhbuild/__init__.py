"""Evaluate a coding-agent harness as a build. `fhbuild.api` is the Python interface."""

__version__ = "0.2.0"

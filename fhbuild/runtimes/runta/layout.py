"""Where things are inside a runtime. setup.sh names some of the same places."""

from pathlib import PurePosixPath

WORK = PurePosixPath("/work")
HOME = WORK / "fhbuild"
PYTHON = HOME / "python"
"""Runs the uploaded fhbuild."""
INPUTS = HOME / "inputs"
LOG = HOME / "setup.log"
CHECKPOINT = HOME / "checkpoints" / "golden"
TRIES = WORK / "fh-trials"
CA_OVERLAY = WORK / "runta-ca-overlay.yaml"

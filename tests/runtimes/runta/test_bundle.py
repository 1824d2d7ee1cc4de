"""What a runtime is told to install."""

from importlib import metadata

from fhbuild.runtimes.runta import bundle
from tests.conftest import ROOT


def test_a_command_on_macos_asks_for_the_packages_that_only_linux_has(monkeypatch):
    installed = metadata.distribution
    monkeypatch.setattr(metadata, "distribution", lambda name: installed("absent" if name == "pyroute2" else name))
    [pin] = (line for line in bundle._requirements.__wrapped__().split() if line.startswith("pyroute2"))
    assert pin in (ROOT / "constraints.txt").read_text().split()

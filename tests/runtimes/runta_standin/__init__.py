"""A loopback stand-in for the Runta service, for the real SDK to talk to.

    from tests.runta_standin import runta  # noqa: F401

    def test_it(project, runta):
        runta.route(provider_url)  # Runtimes have no network but the loopback servers routed here.
        project.run("report", *runta.overrides, env=runta.env)
        assert runta.live() == []

Its replies follow the models of runta-sdk 0.2.6. Its behaviour follows that SDK's documentation, not the live service.
"""

import pytest

from tests.runtimes.runta_standin.service import StandIn

__all__ = ["StandIn", "runta"]


@pytest.fixture
def runta(tmp_path_factory):
    with StandIn(tmp_path_factory.mktemp("runta")) as standin:
        yield standin

import pytest

from tests.gateway.rig import running
from tests.provider import Provider


@pytest.fixture
def provider():
    with Provider(commands=["true"]) as provider:
        yield provider


@pytest.fixture
def rig(provider, tmp_path, caplog):
    with running(tmp_path, provider.base_url) as rig:
        yield rig
    assert not caplog.get_records("call")

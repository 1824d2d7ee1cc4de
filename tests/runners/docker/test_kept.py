"""An agent's work, taken from one container and laid over another."""

import pytest

from fhbuild.errors import SetupError
from fhbuild.runners.docker import kept
from fhbuild.runners.docker.changes import Layer
from fhbuild.runners.docker.container import Container
from tests.docker_engine import BASE_IMAGE

pytestmark = pytest.mark.docker
WORK = """
mkdir -p /app/empty /logs/artifacts /logs/agent; echo said | tee /logs/agent/trajectory.json > /logs/agent/harness.log
cd /app; echo a > './-odd name'; ln ./-odd* hard; ln -s /nowhere link; mkfifo pipe
chown 7:8 hard; chmod 4750 hard; chmod 700 /srv; rm /etc/shells; rm -r /etc/apt/apt.conf.d; echo x > /logs/artifacts/x
rm -r /etc/skel; echo file > /etc/skel; rm /etc/issue; mkdir /etc/issue; rm /etc/os-release; mkdir /etc/os-release
rm -r /etc/pam.d; mkdir /etc/pam.d; echo 10.1.1.1 mine >> /etc/hosts
"""
STATE = """
find /app /etc /srv /logs/artifacts ! -name hostname ! -name resolv.conf -printf '%p %y %m %U:%G %l\\n' | sort
stat -c '%h %y' /app/hard; cat /app/hard /etc/skel /etc/hosts /logs/artifacts/x /logs/agent/trajectory.json
"""


@pytest.fixture
def containers(engine, monkeypatch):
    for name, value in engine.env.items():
        monkeypatch.setenv(name, value)
    names = [engine.docker("run", "-d", "--network=none", BASE_IMAGE, "sleep", "600").strip() for _ in range(2)]
    yield [Container.find(name) for name in names]
    engine.docker("rm", "--force", *names)


def test_kept_work_comes_back_whole_or_not_at_all(containers, tmp_path, monkeypatch):
    first, second = containers
    first.as_root(WORK)
    layer, file = Layer.read(first, {}), tmp_path / "kept"

    assert kept.keep(layer, file) is None
    assert kept.restore(second, file) == first.image_id

    assert "/app/hard f 4750 7:8" in first.as_root(STATE)
    assert second.as_root(STATE) == first.as_root(STATE)
    assert second.as_root("ls /logs/agent") == "trajectory.json"
    assert file.stat().st_mode & 0o777 == 0o600
    monkeypatch.setattr(kept, "MAX_KEPT_BYTES", 1000)
    assert "is over" in kept.keep(layer, tmp_path / "large")
    assert list(tmp_path.iterdir()) == [file]
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(SetupError, match="cannot be laid over"):
        kept.restore(second, file)


def test_work_in_shared_memory_is_not_graded_again_and_keeping_fills_no_disk(containers, tmp_path, monkeypatch):
    first = containers[0]
    first.as_root(f"{WORK}touch /dev/shm/.state")
    layer = Layer.read(first, {})
    assert kept.keep(layer, tmp_path / "kept") == "it left files in /dev/shm"
    monkeypatch.setattr(kept, "SPARE_BYTES", 1 << 60)
    assert kept.keep(layer, tmp_path / "large") == "the disk had too little room"
    assert list(tmp_path.iterdir()) == [tmp_path / "kept"]

import json

import pytest

from tests import tiny
from tests.provider import KEY, Provider
from tests.runtimes.runta_standin import runta  # noqa: F401


class Tenancy:
    """A project with tiny tasks, a Runta tenant and a provider, and what must hold of them whatever goes wrong."""

    def __init__(self, project, runta, provider):  # noqa: F811
        self.project, self.runta, self.provider = project, runta, provider
        self.env = {**runta.env, **provider.env}
        self.words = [*runta.overrides, *provider.overrides]
        self.breaches = []
        runta.route(provider.base_url)
        runta.on_removal = self._inspect

    def set_up(self, tasks=1, **options):
        self.words += tiny.set_up(self.project, tasks, **options)

    def run(self, target, *words, env=None, **options):
        return self.project.run(target, *self.words, *words, env=env or self.env, **options)

    def start(self, target, *words):
        return self.project.start(target, *self.words, *words, env=self.env)

    def failure(self, target, *words, **options):
        result = self.run(target, *words, check=False, **options)
        assert result.returncode != 0, result.stdout
        return result.stdout + result.stderr

    def _inspect(self, name, disk):
        filed = (json.loads(path.read_text())["name"] for path in self.project.folder.glob("*/*-*/**/try.json"))
        if any(disk.glob("work/fh-trials/*/started")) and name not in filed:
            self.breaches.append(f"{name} was removed before its evidence was filed")
        files = [path for name in ("work", "tmp", "root") for path in holding_key(disk / name)]
        self.breaches += [f"the key is in {path}" for path in files]

    def aborts(self):
        completions = self.project.folder.glob("runs/*-*/**/completion.json")
        return [abort for path in completions if (abort := json.loads(path.read_text())["abort"])]

    def assert_sound(self, trials):
        """Each trial passed with its one call, so no harness started twice, and nothing is left or leaked."""
        assert self.project.candidate()["successful"] == trials
        assert [request.status for request in self.provider.requests] == [200] * trials
        assert self.runta.live() == []
        assert [checkpoint["state"] for checkpoint in self.runta.checkpoints.values()] == ["ready"]
        assert self.breaches == []
        assert holding_key(self.project.folder) == []


def holding_key(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if KEY.encode() in path.read_bytes()]


@pytest.fixture
def tenancy(project, runta):  # noqa: F811
    with Provider(commands=[]) as provider:
        yield Tenancy(project, runta, provider)

"""What `prune` removes of checkpoints, and of the downloads that they share."""

import os
import time

import pytest

from fhbuild.runtimes import host
from fhbuild.runtimes.local import LocalRuntime
from tests.runners.builtin.rig import write_harness


def test_prune_removes_the_downloads_that_no_build_has_used_for_a_month(project, tmp_path):
    cache, long_ago = tmp_path / "cache/fhbuild", time.time() - 31 * 86400
    project.env["XDG_CACHE_HOME"] = str(cache.parent)
    write_harness(project, install="true")
    project.run("checkpoint", "harness=script")
    [own] = cache.glob("downloads/*")
    stale = [cache / name for name in ("conda", "downloads/old", "toolchains/old")]
    kept = [own, cache / "toolchains/locks", cache / "runners/harbor"]
    for folder in (*stale, *kept):
        (folder / "files").mkdir(parents=True)
        os.utime(folder, (long_ago, long_ago))
    (cache / "toolchains/recent").mkdir()
    write_harness(project, install="true; true")
    project.run("checkpoint", "harness=script")

    assert "3 download caches" in project.run("prune").stdout

    assert not any(folder.exists() for folder in stale)
    assert all(folder.exists() for folder in (*kept, cache / "toolchains/recent"))
    assert "download" not in project.run("prune").stdout


def test_a_prune_that_is_interrupted_leaves_no_half_checkpoint_in_use(project, monkeypatch):
    def interrupt(folder):
        raise KeyboardInterrupt

    write_harness(project)
    project.run("checkpoint", "harness=script")
    [frozen] = project.folder.glob("runs/.state/checkpoints/*/manifest.json")
    monkeypatch.setattr(host, "remove_tree", interrupt)
    with pytest.raises(KeyboardInterrupt):
        LocalRuntime(project.folder / "runs/.state").prune((), ())
    assert not frozen.exists()

"""Pinned, read-only copies of the repositories that a verifier clones."""

import json
from collections.abc import Sequence
from pathlib import Path

from fhbuild.checkpoint.git import clone, git
from fhbuild.errors import SetupError
from fhbuild.records.manifest import Manifest, Mirror
from fhbuild.store.files import remove_tree

MIRRORS = "/opt/fh-mirrors"


def fetch(mirrors: Sequence[Mirror], folder: Path, log: Path) -> None:
    """Each has one branch, at the pin, and the tags that lead to it."""
    folder.mkdir()
    settings = ["[safe]\ndirectory = *"]
    for index, mirror in enumerate(mirrors):
        work = folder / "clone"
        clone(mirror.url, mirror.commit, work, log)
        bare = folder / str(index) / "repo.git"
        if git(log, "clone", "--bare", "--no-local", "--single-branch", "--template=", work, bare) is None:
            raise SetupError(f"the mirror of {mirror.url} cannot be made; see {log}")
        git(log, "-C", bare, "config", "--remove-section", "remote.origin")
        remove_tree(work)
        # git replaces a prefix, so this serves the address with and without its .git.
        address = json.dumps(mirror.url.rstrip("/").removesuffix(".git"), ensure_ascii=False)
        settings.append(f'[url "file://{MIRRORS}/{index}/repo"]\ninsteadOf = {address}')
    (folder / "gitconfig").write_text("\n".join([*settings, ""]), encoding="utf-8")


def verifier_variables(manifest: Manifest) -> dict[str, str]:
    redirection = {"GIT_CONFIG_SYSTEM": f"{MIRRORS}/gitconfig"} if manifest.verifier.mirrors else {}
    return redirection | manifest.verifier.env

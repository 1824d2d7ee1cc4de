"""Fetching pinned task collections into a checkpoint."""

import tempfile
from pathlib import Path

from fhbuild.checkpoint import runners
from fhbuild.errors import SetupError
from fhbuild.records.manifest import Corpus, Manifest


def fetch(manifest: Manifest, folder: Path, log: Path) -> None:
    """Makes `folder/<suite>/<task>` for every task of each corpus: other subsets share the checkpoint."""
    for corpus in manifest.corpora:
        suite = folder / corpus.suite
        suite.mkdir(parents=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            download = _download_dataset if corpus.dataset else _clone
            for settings in download(manifest, corpus, Path(scratch), log).glob("*/task.toml"):
                settings.parent.rename(suite / settings.parent.name)
    require_tasks(manifest, folder)


def require_tasks(manifest: Manifest, folder: Path) -> None:
    for task in manifest.tasks:
        corpus = manifest.corpus_of(task)
        if corpus and task.path is None and not (folder / task.id / "task.toml").exists():
            source = corpus.dataset or f"{corpus.repo} at {corpus.commit} (folder {corpus.folder})"
            raise SetupError(f"{source} has no task {task.name}; correct {task.id} in the task list, or the corpus pin")


def _clone(manifest: Manifest, corpus: Corpus, scratch: Path, log: Path) -> Path:
    from fhbuild.checkpoint.git import clone

    assert corpus.repo and corpus.commit
    clone(corpus.repo, corpus.commit, scratch / "clone", log)
    tasks = (scratch / "clone" / corpus.folder).resolve()
    if not tasks.is_relative_to(scratch.resolve()):
        raise SetupError(f"the folder of the corpus {corpus.suite}, {corpus.folder}, must be a path inside its repo")
    return tasks


def _download_dataset(manifest: Manifest, corpus: Corpus, scratch: Path, log: Path) -> Path:
    assert corpus.dataset
    runners.install(manifest, log)
    words = [*runners.command("harbor", manifest), "datasets", "download", corpus.dataset, "-o", str(scratch)]
    if corpus.registry:
        words += ["--registry-url" if "://" in corpus.registry else "--registry-path", corpus.registry]
    runners.run_logged(words, log, f"Harbor cannot download {corpus.dataset}", "check the name and the network")
    return scratch / corpus.dataset.partition("@")[0].rpartition("/")[2]

"""`export`: one archive from which a stranger can recompute a result. Nothing is uploaded."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from attrs import evolve

from fhbuild import __version__
from fhbuild.compare.controls import control_paths
from fhbuild.errors import EvidenceError
from fhbuild.evidence.files import is_folder, regular_files, walk
from fhbuild.evidence.verifier import REWARD_FILES
from fhbuild.records.benchmark import Pinned
from fhbuild.records.tries import TRY_RECORD
from fhbuild.records.variant import Variant
from fhbuild.store.archive import MAX_BYTES, MAX_FILES, MAX_PATH_LENGTH, file_digest, pack
from fhbuild.store.files import write_atomically, write_json
from fhbuild.store.redaction import Redactor
from fhbuild.store.runs import MANIFEST, RUN, open_state, read_run_record, replicates
from fhbuild.store.scores import read_candidate
from fhbuild.store.tries import TRIAL
from fhbuild.submission.contents import BASELINES, IMPORTED, RUNS, SUBMISSION, SUMS, Submission, broken_seals, derive

EXPORTS = "exports"
_CONTROL = "control"
_OWN_EVIDENCE = ("trials", "attempts", "preflight")


def export(variant: Variant) -> Path:
    name = variant.folder.name
    archive = variant.settings.out / EXPORTS / f"{name}.tar.gz"
    with tempfile.TemporaryDirectory(prefix="export-", dir=open_state(variant.settings.out)) as scratch:
        root = Path(scratch).resolve() / name
        redactor = Redactor(variant.exported_keys().values())
        submission = _gather(variant, _Stage(root, redactor))
        if problem := next(broken_seals(root, submission), None):
            raise EvidenceError(f"{problem}; restore it from a backup or from git")
        derive(root, submission)
        write_json(root / SUBMISSION, submission)
        _seal(root, submission, redactor)
        archive.parent.mkdir(exist_ok=True)
        sha256 = pack(Path(scratch), archive)
    write_atomically(archive.with_name(f"{archive.name}.sha256"), f"{sha256}  {archive.name}\n")
    return archive


class _Stage:
    """The archive's own copy of the inputs."""

    def __init__(self, root: Path, redactor: Redactor) -> None:
        self._root, self._redactor = root, redactor
        self._room = MAX_BYTES // 2
        self.inputs: dict[str, str] = {}
        self.redacted: list[str] = []
        self.omitted: dict[str, str] = {}
        self.reward_times: dict[str, float] = {}

    def add(self, source: Path, name: str) -> None:
        if self._redactor.finds(os.fsencode(name)):
            self.omitted[f"{len(self.omitted)} (name withheld)"] = "its name holds a key"
        elif source.is_symlink() or not source.is_file():
            self.omitted[name] = "a link or a special file"
        elif "/.git" in name.lower():
            self.omitted[name] = "a file that git obeys"
        elif "\\" in name or not name.isprintable() or len(name) > MAX_PATH_LENGTH - 128:
            self.omitted[name] = "its name is too long or not portable"
        elif self._redactor.hides_a_key(source):
            self.omitted[name] = "a compressed file that holds a key"
        else:
            self._copy(source, name)

    def _copy(self, source: Path, name: str) -> None:
        status = source.stat()
        self._room -= status.st_size
        if self._room < 0 or len(self.inputs) > MAX_FILES // 2:
            limit = f"{MAX_BYTES // 2**31} GiB or {MAX_FILES // 2} files"
            raise EvidenceError(f"at {source}, the evidence is over an archive's limit of {limit}; share it as it is")
        copy = self._redactor.copy(source, self._root / name)
        self.inputs[name] = copy.sha256
        if copy.is_redacted:
            self.redacted.append(name)
        if source.name in REWARD_FILES and source.parent.name == "verifier":
            self.reward_times[name] = status.st_mtime

    def add_folder(self, folder: Path, name: str) -> None:
        for path, _ in walk(folder):
            self.add(path, f"{name}/{path.relative_to(folder).as_posix()}")

    def add_run(self, folder: Path) -> None:
        """One of our own, without what is derived."""
        for path in (folder / RUN, folder / MANIFEST, *_evidence_of(folder)):
            self.add(path, f"{RUNS}/{path.relative_to(folder.parent).as_posix()}")


def _evidence_of(run: Path) -> Iterator[Path]:
    for group in (run / name for name in _OWN_EVIDENCE if is_folder(run / name)):
        for path, _ in walk(group):
            is_derived = path.name == TRIAL and (path.parent / TRY_RECORD).exists()
            if not is_derived or "jobs" in path.relative_to(group).parts[1:]:
                yield path


def _gather(variant: Variant, stage: _Stage) -> Submission:
    if variant.manifest is None:
        stage.add_folder(variant.evidence, IMPORTED)
    controls = control_paths(variant)
    is_ours = bool(controls) and controls[0].parent == variant.folder.parent and bool(read_run_record(controls[0]))
    runs = [*([variant.folder] if variant.manifest else []), *(controls if is_ours else [])]
    for folder in dict.fromkeys(each for run in runs for each in (run, *replicates(run))):
        stage.add_run(folder)
    for path in () if is_ours else controls:
        (stage.add_folder if path.is_dir() else stage.add)(path, f"{_CONTROL}/{path.name}")
    benchmark = variant.benchmark
    if benchmark.baselines and benchmark.baselines.path:
        stage.add(benchmark.baselines.path.resolve(), BASELINES)
        benchmark = evolve(benchmark, baselines=Pinned(benchmark.baselines.sha256))
    candidate = read_candidate(variant.folder)
    return Submission(
        fhbuild_version=__version__,
        run=variant.folder.name,
        variant_id=variant.id,
        label=candidate.label,
        rehearsal=candidate.rehearsal,
        display_rank=variant.settings.display_rank,
        control=f"{RUNS if is_ours else _CONTROL}/{controls[0].name}" if controls else variant.settings.control,
        control_is_harness=variant.control is not None,
        benchmark=benchmark,
        redacted=tuple(stage.redacted),
        omitted=stage.omitted,
        reward_times=stage.reward_times,
        inputs=dict(sorted(stage.inputs.items())),
    )


def _seal(root: Path, submission: Submission, redactor: Redactor) -> None:
    sums = dict(submission.inputs)
    for path in regular_files(root):
        if (name := path.relative_to(root).as_posix()) not in sums:
            # Decoding JSON can bring out a key that its bytes did not show.
            if redactor.finds(path.read_bytes()):
                raise EvidenceError(
                    f"{name} would hold a key, from the label or in an unusual spelling; revoke that key"
                )
            sums[name] = file_digest(path)
    write_atomically(root / SUMS, "".join(f"{sha256}  {name}\n" for name, sha256 in sorted(sums.items())))

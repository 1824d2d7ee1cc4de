"""`export`: one archive from which a stranger can recompute a result. Nothing is uploaded."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from attrs import evolve

from fhbuild import __version__
from fhbuild.compare.controls import control_paths
from fhbuild.config.files import BUNDLED
from fhbuild.config.load import load
from fhbuild.errors import EvidenceError
from fhbuild.evidence.files import is_folder, regular_files, walk
from fhbuild.evidence.layout import read_layout
from fhbuild.evidence.verifier import REWARD_FILES
from fhbuild.records.benchmark import Benchmark, Pinned
from fhbuild.records.identity import variant_id
from fhbuild.records.manifest import Manifest
from fhbuild.records.tries import TRAJECTORY, TRY_RECORD
from fhbuild.records.variant import Variant
from fhbuild.store.archive import MAX_BYTES, MAX_FILES, MAX_PATH_LENGTH, file_digest, pack
from fhbuild.store.files import write_atomically, write_json
from fhbuild.store.redaction import SHORTEST_KEY, SHORTEST_NAMED_SECRET, Redactor
from fhbuild.store.runs import CHECKS, MANIFEST, RUN, open_state, read_run_record, replicates
from fhbuild.store.scores import read_candidate
from fhbuild.store.tries import TRIAL
from fhbuild.submission.contents import (
    BASELINES,
    IMPORTED,
    RUNS,
    SUBMISSION,
    SUMS,
    Submission,
    broken_seals,
    code_digest,
    derive,
    is_private,
)
from fhbuild.submission.corrections import RULES

EXPORTS = "exports"
_CONTROL = "control"
_OWN_EVIDENCE = ("trials", "attempts", "preflight")


def export(variant: Variant) -> Path:
    variant = _as_its_own_run(variant)
    name = variant.folder.name
    archive = variant.settings.out / EXPORTS / f"{name}.tar.gz"
    with tempfile.TemporaryDirectory(prefix="export-", dir=open_state(variant.settings.out)) as scratch:
        root = Path(scratch).resolve() / name
        redactor = _redactor(variant)
        submission = _gather(variant, _Stage(root, redactor, variant.settings.export_transcripts))
        if problem := next(broken_seals(root, submission), None):
            raise EvidenceError(f"{problem}; restore it from a backup or from git")
        derive(root, submission)
        write_json(root / SUBMISSION, submission)
        _seal(root, submission, redactor)
        archive.parent.mkdir(exist_ok=True)
        sha256 = pack(Path(scratch), archive)
    write_atomically(archive.with_name(f"{archive.name}.sha256"), f"{sha256}  {archive.name}\n")
    return archive


def _stored_manifest(folder: Path) -> Manifest | None:
    """None unless it is one of our runs. Another program's folder may have a manifest.yaml of its own."""
    return read_layout(folder).manifest if (folder / MANIFEST).is_file() else None


def _is_default(benchmark: Benchmark) -> bool:
    """Whether it is what `evidence=` gets with no other override, in a folder that has no conf/."""
    [default] = load(["evidence=."], BUNDLED)
    return benchmark == default.benchmark


def _as_its_own_run(variant: Variant) -> Variant:
    """A stored run that `evidence=` names keeps its id and its benchmark, unless another way to score it is given."""
    manifest = None if variant.manifest else _stored_manifest(variant.evidence)
    if manifest is None:
        return variant
    asked, own = variant.benchmark, manifest.benchmark
    if evolve(asked, title=None, url=None, prices=evolve(asked.prices, aliases=own.prices.aliases)) == own:
        own = evolve(own, baselines=asked.baselines, title=asked.title, url=asked.url)
    elif not _is_default(asked):
        return variant
    elif pinned := own.baselines:
        bundled = (path for path in BUNDLED.glob("*.csv") if file_digest(path) == pinned.sha256)
        own = evolve(own, baselines=Pinned(pinned.sha256, next(bundled, None)))
    label = variant.settings.label or read_candidate(variant.folder).label
    return evolve(
        variant,
        id=variant_id(manifest),
        folder=variant.settings.out / f"{manifest.harness.name}-{variant_id(manifest)}",
        benchmark=own,
        settings=evolve(variant.settings, label=label),
        manifest=evolve(manifest, benchmark=own),
    )


def _redactor(variant: Variant) -> Redactor:
    manifests = (variant.manifest or _stored_manifest(variant.evidence), *map(_stored_manifest, control_paths(variant)))
    names = {name for manifest in manifests if manifest for name in manifest.secret_names}
    named = [value for name in names if not (value := os.environ.get(name, "")).isdecimal()]
    keys = [key for key in variant.exported_keys().values() if len(key) >= SHORTEST_KEY]
    return Redactor([*keys, *named], SHORTEST_NAMED_SECRET)


class _Stage:
    """The archive's own copy of the inputs."""

    def __init__(self, root: Path, redactor: Redactor, has_transcripts: bool) -> None:
        self._root, self._redactor, self._has_transcripts = root, redactor, has_transcripts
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
        if _stored_manifest(folder):
            self.add_run(folder, name)
            return
        for path, _ in walk(folder):
            self.add(path, f"{name}/{path.relative_to(folder).as_posix()}")

    def add_run(self, folder: Path, name: str) -> None:
        """One of our own, without what is derived."""
        records = [folder / RUN, folder / MANIFEST, *filter(os.path.lexists, [folder / CHECKS])]
        for path in (*records, *_evidence_of(folder, self._has_transcripts)):
            self.add(path, f"{name}/{path.relative_to(folder).as_posix()}")


def _evidence_of(run: Path, has_transcripts: bool) -> Iterator[Path]:
    for group in (run / name for name in _OWN_EVIDENCE if is_folder(run / name)):
        tries: set[Path] = set()
        files = [path for path, _ in walk(group)]  # The shallowest come first, so an agent's try.json comes late.
        for path in files:
            if path.name == TRY_RECORD and tries.isdisjoint(path.parents):
                tries.add(path.parent)
        for path in files:
            home = next((folder for folder in path.parents if folder in tries), None)
            part = path.relative_to(home).as_posix() if home else ""
            if part not in (TRIAL, TRAJECTORY) and (has_transcripts or not is_private(part)):
                yield path


def _gather(variant: Variant, stage: _Stage) -> Submission:
    controls = control_paths(variant)
    is_ours = bool(controls) and controls[0].parent == variant.folder.parent and bool(read_run_record(controls[0]))
    runs = {folder.name: folder for run in (controls if is_ours else ()) for folder in (run, *replicates(run))}
    if variant.manifest is None:
        stage.add_folder(variant.evidence, IMPORTED)
    else:
        runs |= {folder.name: folder for folder in replicates(variant.evidence)} | {
            variant.folder.name: variant.evidence
        }
    for name, folder in runs.items():
        stage.add_run(folder, f"{RUNS}/{name}")
    for path in () if is_ours else controls:
        (stage.add_folder if path.is_dir() else stage.add)(path, f"{_CONTROL}/{path.name}")
    benchmark = variant.benchmark
    if benchmark.baselines and benchmark.baselines.path:
        stage.add(benchmark.baselines.path.resolve(), BASELINES)
        benchmark = evolve(benchmark, baselines=Pinned(benchmark.baselines.sha256))
    return Submission(
        fhbuild_version=__version__,
        run=variant.folder.name,
        variant_id=variant.id,
        label=variant.settings.label or read_candidate(variant.folder).label,
        display_rank=variant.settings.display_rank,
        control=f"{RUNS if is_ours else _CONTROL}/{controls[0].name}" if controls else variant.settings.control,
        control_is_harness=variant.control is not None,
        benchmark=benchmark,
        redacted=tuple(stage.redacted),
        omitted=stage.omitted,
        reward_times=stage.reward_times,
        has_transcripts=variant.settings.export_transcripts,
        rules=RULES,
        code=code_digest(),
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

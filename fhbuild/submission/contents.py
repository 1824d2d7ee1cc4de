"""What a submission holds. `export` and `verify` both derive its figures here, from its own copy of the evidence."""

import csv
import io
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from attrs import evolve, field, frozen

import fhbuild
from fhbuild.compare.controls import comparability_of
from fhbuild.errors import EvidenceError
from fhbuild.evidence.files import read_object, regular_files, subfolders
from fhbuild.formatting import inert
from fhbuild.normalize import normalize
from fhbuild.records.benchmark import Benchmark, Pinned
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.identity import digest, variant_id
from fhbuild.records.results import DETAILS, Candidate, ScoredRun
from fhbuild.records.settings import Settings
from fhbuild.records.tries import CHECKSUMS, FORMAT_VERSION, TRAJECTORY, TRANSCRIPT, TRY_RECORD
from fhbuild.records.values import amount
from fhbuild.records.variant import Variant
from fhbuild.report.publish import report
from fhbuild.scoring.run import Amend
from fhbuild.store.archive import file_digest
from fhbuild.store.files import remove_tree, write_atomically, write_json
from fhbuild.store.runs import read_manifest

SUMS = "SHA256SUMS"
SUBMISSION = "submission.json"
TASKS = "tasks.csv"
DEVIATIONS = "deviations.json"
BASELINES = "baselines"
RUNS, IMPORTED = "runs", "evidence"
_MAX_CELL_DEPTH = 10
_WRITERS = ("msgspec", "pygal")
"""The libraries that write derived files."""
_PRIVATE = re.compile(rf"{TRANSCRIPT}/|{re.escape(TRAJECTORY)}$|jobs/[^/]+/[^/]+/(steps/[^/]+/)?agent/")
_COLUMNS = (
    *("id", "attempt", "status", "cost_first_cold_usd", "cost_usd", "observed_cost_usd", "duration_seconds", "turns"),
    *("input_tokens", "cached_input_tokens", "output_tokens", "cache_hit_rate_normalized", "unchecked", "evidence"),
)


@frozen(kw_only=True)
class Submission:
    """`submission.json`: all that scoring needs besides the evidence."""

    format_version: int = FORMAT_VERSION
    fhbuild_version: str
    run: str
    """Its folder under `runs/`."""
    variant_id: str
    label: str
    display_rank: bool
    control: str | None
    """published/NAME, or where the control is in the archive."""
    control_is_harness: bool
    benchmark: Benchmark
    redacted: tuple[str, ...] = ()
    omitted: dict[str, str] = field(factory=dict)
    reward_times: dict[str, float] = field(factory=dict)
    """The audit reads them, and an archive does not keep them."""
    has_transcripts: bool = False
    rules: int = 1
    """The revision of the scoring rules; see `corrections`."""
    code: str | None = None
    """The `code_digest` of the fhbuild that made it."""
    inputs: dict[str, str]
    """The SHA-256 of every file that is not derived."""


@cache
def code_digest() -> str:
    """Equal only where the same evidence gives the same bytes. In a checkout, code changes without its version."""
    from importlib import metadata  # Slow to import, and needed only here.

    package = Path(fhbuild.__file__).parent
    files = (
        path
        for path in regular_files(package)
        if not {"__pycache__", "bundled", "conf"} & set(path.parts[len(package.parts) :])
    )
    return digest([sys.version_info[:2], list(map(metadata.version, _WRITERS)), sorted(map(file_digest, files))])[:16]


def is_private(part: str) -> bool:
    """Whether a file of one of our tries, by its path in it, may quote prompts and answers.

    A harness's own logs and trajectories do too. No score rests on any of them.
    """
    return bool(_PRIVATE.match(part))


def broken_seals(root: Path, submission: Submission) -> Iterator[str]:
    """Each of our own tries was checksummed when it was collected."""
    excused = {*submission.redacted, *submission.omitted}
    for name in submission.inputs:
        folder = PurePosixPath(name).parent
        if name != f"{folder}/{TRY_RECORD}" or "jobs" in folder.parts:
            continue
        seal = read_object(root / folder / CHECKSUMS)
        if seal is None:
            yield f"{folder}/{CHECKSUMS} is missing"
        for part, sha256 in (seal or {}).items():
            path = f"{folder}/{part}"
            is_excused = path in excused or (path not in submission.inputs and is_private(part))
            if submission.inputs.get(path) != sha256 and not is_excused:
                yield f"{path} {'was changed' if path in submission.inputs else 'was removed'} after it was collected"


def derive(
    root: Path, submission: Submission, *, draws: bool = True, amend_for: Callable[[str], Amend | None] = lambda _: None
) -> ScoredRun:
    """Write every score, the table and, if it `draws`, the report under `root`, which holds only inputs.

    `amend_for` takes the name of a run's folder.
    """
    for name in submission.reward_times.keys() & submission.inputs.keys():
        os.utime(root / name, (amount(submission.reward_times[name]) or 0,) * 2)
    baselines = submission.benchmark.baselines
    path = root / BASELINES if BASELINES in submission.inputs else None
    benchmark = evolve(submission.benchmark, baselines=baselines and Pinned(baselines.sha256, path))
    plain = Settings(out=root / RUNS)
    others = {
        folder.name: _stored(folder, plain) for folder in subfolders(root / RUNS) if folder.name != submission.run
    }
    for name, other in others.items():
        normalize(other, amend_for(name))
    variant = _submitted(root, submission, benchmark, others.get(PurePosixPath(submission.control or "").name))
    run = normalize(variant, amend_for(submission.run))
    if draws:
        report(variant, with_trial_pages=submission.has_transcripts)
    if draws and submission.has_transcripts and variant.control:
        report(variant.control)  # The side-by-side pages link to its trial pages.
    write_json(root / DEVIATIONS, comparability_of(variant, run))
    for folder in subfolders(root / RUNS):
        remove_tree(folder / DETAILS)
    for path in root.glob(f"{RUNS}/**/.git*"):  # An archive holds no file that git obeys.
        path.unlink()
    evidence = variant.evidence.relative_to(root).as_posix()
    write_atomically(root / TASKS, _table(run.candidate, evidence, submission.inputs))
    return run


def _stored(folder: Path, settings: Settings) -> Variant:
    manifest = read_manifest(folder)
    if manifest is None or folder.name != f"{manifest.harness.name}-{variant_id(manifest)}":
        raise EvidenceError(f"{RUNS}/{folder.name}/manifest.yaml does not hash to the run's id: it was changed")
    return Variant(
        id=variant_id(manifest),
        folder=folder,
        evidence=folder,
        benchmark=manifest.benchmark,
        settings=settings,
        manifest=manifest,
    )


def _submitted(root: Path, submission: Submission, benchmark: Benchmark, control: Variant | None) -> Variant:
    folder = root / RUNS / submission.run
    settings = Settings(
        out=root / RUNS,
        label=submission.label,
        display_rank=submission.display_rank,
        control=_control_setting(root, submission.control),
    )
    if (root / IMPORTED).is_dir():
        manifest, evidence = None, root / IMPORTED
    else:
        own = _stored(folder, settings)
        if (own.id, own.benchmark) != (submission.variant_id, evolve(benchmark, title=None, url=None)):
            raise EvidenceError(f"{SUBMISSION} and manifest.yaml disagree on the variant or its benchmark")
        manifest, evidence = own.manifest and evolve(own.manifest, benchmark=benchmark), folder
    return Variant(
        id=submission.variant_id,
        folder=folder,
        evidence=evidence,
        benchmark=benchmark,
        settings=settings,
        manifest=manifest,
        control=control if submission.control_is_harness else None,
    )


def _control_setting(root: Path, control: str | None) -> str | None:
    if control is None or re.fullmatch(r"published/\w[^/\\]*", control, re.IGNORECASE):
        return control
    if not (root / control).resolve().is_relative_to(root):
        raise EvidenceError(f"{SUBMISSION} names a control that is not the archive's own")
    return PurePosixPath(control).name if control.startswith(f"{RUNS}/") else str(root / control)


def _table(candidate: Candidate, evidence: str, inputs: dict[str, str]) -> str:
    files: dict[str, dict[str, str]] = defaultdict(dict)
    for name, sha256 in inputs.items():
        for folder in PurePosixPath(name).parents[-_MAX_CELL_DEPTH:]:
            files[str(folder)][name] = sha256
    output = io.StringIO()
    rows = csv.writer(output)
    rows.writerow(("harness", *_COLUMNS, "evidence_sha256", "note"))
    for cell in candidate.all_cells:
        seal = digest(files[str(PurePosixPath(evidence, cell.evidence))]) if cell.evidence else None
        note = REHEARSAL if candidate.rehearsal else None
        rows.writerow(map(inert, (candidate.label, *(getattr(cell, name) for name in _COLUMNS), seal, note)))
    return "\ufeff" + output.getvalue()  # Without the mark, Excel misreads UTF-8.

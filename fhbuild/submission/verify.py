"""`verify`: recompute a submission from its evidence, offline, and name whatever differs."""

import gzip
import tempfile
import zlib
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from fhbuild.errors import EvidenceError, FhbuildError
from fhbuild.evidence.files import MAX_RECORD_BYTES, Unreadable, opened, regular_files, subfolders
from fhbuild.evidence.recorded import read_typed
from fhbuild.formatting import joined, plural, printable
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Candidate
from fhbuild.records.tries import FORMAT_VERSION
from fhbuild.store.archive import MAX_BYTES, file_digest, unpack
from fhbuild.submission.contents import SUBMISSION, SUMS, Submission, broken_seals, code_digest, derive
from fhbuild.submission.figures import changed_figures, check_figures

_LISTED, _NAMED = 50, 3
_CONTEXT = 40


def verify(archive: Path) -> None:
    """Raises unless every file and figure is as its evidence has it."""
    if not archive.is_file():
        raise EvidenceError(f"{archive} is not a file; give evidence= the .tar.gz that `export` wrote")
    with tempfile.TemporaryDirectory(prefix="fhbuild-verify-") as scratch:
        claimed, digests = _unpacked(archive, Path(scratch).resolve() / "claimed")
        submission = _read_submission(claimed)
        root = claimed.parent.with_name("recomputed") / claimed.name
        problems = [*_unlisted(digests, _listed(claimed), SUMS), *broken_seals(claimed, submission)]
        present = {name: digests[name] for name in submission.inputs if name in digests}
        problems += _unlisted(present, submission.inputs, SUBMISSION)
        for name in present:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (claimed / name).rename(root / name)
        derived = {name: sha256 for name, sha256 in digests.items() if name not in present and name != SUBMISSION}
        notes: list[str] = []
        try:
            if submission.code == code_digest():
                run = derive(root, submission)
                problems += _differences(claimed, derived, root, submission)
            else:
                run, found, notes = check_figures(claimed, derived.keys(), root, submission)
                problems += found
        except FhbuildError as error:
            raise _failure(archive, [*problems, str(error).replace(f"{root}/", "")]) from None
    if problems:
        raise _failure(archive, problems)
    _announce(archive, submission, run.candidate, len(digests), notes)


def _unpacked(archive: Path, folder: Path) -> tuple[Path, dict[str, str]]:
    """The submission's folder, and the SHA-256 of each file in it but the list of them."""
    digests = unpack(archive, folder)
    _check_compression(archive)
    tops = [top for top in subfolders(folder) if f"{top.name}/{SUMS}" in digests]
    if len(tops) != 1 or f"{tops[0].name}/{SUBMISSION}" not in digests:
        raise EvidenceError(
            f"{archive} has no {SUMS} or no {SUBMISSION}; give evidence= an archive that `export` wrote"
        )
    prefix = f"{tops[0].name}/"
    found = {
        name.removeprefix(prefix) if name.startswith(prefix) else f"../{name}": sha for name, sha in digests.items()
    }
    del found[SUMS]
    return tops[0], found


def _check_compression(archive: Path) -> None:
    """Unpacking stops short of gzip's own checksum, which alone covers the bytes between files."""
    try:
        with gzip.open(archive) as file:
            if file.seek(2 * MAX_BYTES) == 2 * MAX_BYTES:
                raise EOFError("it has no end")
    except (OSError, EOFError, zlib.error) as error:
        raise EvidenceError(f"{archive} is damaged ({error}); get a fresh copy") from None


def _read_submission(folder: Path) -> Submission:
    try:
        submission = read_typed(folder / SUBMISSION, Submission)
    except Unreadable as error:
        raise EvidenceError(f"the archive's {SUBMISSION} was changed, and cannot be read ({error.cause})") from None
    assert submission is not None
    if submission.format_version > FORMAT_VERSION:
        raise EvidenceError(f"the archive is in format {submission.format_version}; upgrade fhbuild to verify it")
    paths = map(PurePosixPath, submission.inputs)
    if submission.run != folder.name or any(path.is_absolute() or ".." in path.parts for path in paths):
        raise EvidenceError(f"the archive's {SUBMISSION} was changed: it names a folder that is not the archive's own")
    return submission


def _text(path: Path) -> str:
    with opened(path, MAX_RECORD_BYTES) as file:
        return file.read().decode(errors="replace")


def _listed(folder: Path) -> dict[str, str]:
    pairs = (line.partition("  ") for line in _text(folder / SUMS).splitlines() if line)
    return {name: sha256 for sha256, _, name in pairs}


def _unlisted(found: dict[str, str], listed: dict[str, str], source: str) -> Iterator[str]:
    for name in sorted(found.keys() | listed.keys()):
        if found.get(name) != listed.get(name):
            verb = "removed" if name not in found else "changed" if name in listed else "added"
            yield f"{name} was {verb}, by {source}"


def _differences(claimed: Path, digests: dict[str, str], root: Path, submission: Submission) -> Iterator[str]:
    """Between the derived files of the archive and those made just now."""
    made = {path.relative_to(root).as_posix() for path in regular_files(root)} - submission.inputs.keys()
    for name in sorted(made | digests.keys(), key=lambda name: (not name.endswith(".json"), name.count("/"), name)):
        if name not in made:
            yield f"{name} was added: it is neither evidence nor derived from it"
        elif name not in digests:
            yield f"{name} was removed"
        elif digests[name] != file_digest(root / name):
            found = list(changed_figures(claimed / name, root / name)) or [_passage(claimed / name, root / name)]
            yield from (f"{name}: {each}" for each in found)


def _passage(claimed: Path, recomputed: Path) -> str:
    pairs = zip_longest(_text(claimed).split("\n"), _text(recomputed).split("\n"), fillvalue="")
    for number, (before, after) in enumerate(pairs, 1):
        if before != after:
            column = next(index for index, (one, other) in enumerate(zip_longest(before, after)) if one != other)
            near = slice(max(0, column - _CONTEXT), column + _CONTEXT)
            return f"line {number} has {before[near]!r}, but the evidence gives {after[near]!r}"
    return "its bytes differ"


def _failure(archive: Path, problems: list[str]) -> EvidenceError:
    for problem in problems[:_LISTED]:
        print(printable(problem))
    named = "; ".join(problems[:_NAMED]) + (f" (and {len(problems) - _NAMED} more)" if len(problems) > _NAMED else "")
    return EvidenceError(printable(f"{archive} does not verify: {named}; ask its maker for a fresh export"))


def _announce(archive: Path, submission: Submission, candidate: Candidate, files: int, notes: list[str]) -> None:
    facts = joined(
        f"{candidate.successful}/{candidate.completed} passed",
        f"prices {candidate.price_table}",
        candidate.rehearsal and REHEARSAL,
        candidate.unchecked and f"{candidate.unchecked} unchecked, with no raw evidence",
    )
    print(printable(f"Verified {candidate.label} ({submission.variant_id}): {facts}"))
    print(f"  {plural(files, 'file')} and every figure agree; SHA-256 {file_digest(archive)}")
    notes = notes + [f"{name}: a key was masked" for name in submission.redacted]
    notes += [f"{name}: left out, as {reason}" for name, reason in submission.omitted.items()]
    for note in notes[:_LISTED]:
        print(printable(f"  {note}"))
    if len(notes) > _LISTED:
        print(f"  and {len(notes) - _LISTED} more in {SUBMISSION}")

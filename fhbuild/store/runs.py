"""Run folders: their names, and the two files that say what a run is."""

import os
from pathlib import Path
from typing import Any

import yaml
from attrs import evolve, frozen

from fhbuild.errors import EvidenceError
from fhbuild.records.convert import portable, structure
from fhbuild.records.identity import conditions_key, variant_id
from fhbuild.records.manifest import Manifest, TaskRef
from fhbuild.records.tries import FORMAT_VERSION, TRAJECTORY, TRANSCRIPT
from fhbuild.store.files import read_record, write_atomically, write_json

MANIFEST = "manifest.yaml"
RUN = "run.json"
CHECKS = "checks.json"
KEPT = "kept"
_IGNORED = """\
# Whatever the repository's own rules, a committed run keeps every file
!*
.*.part
# but those that quote prompts and answers, as many harnesses' own logs do.
/report/trials/
""" + "".join(
    f"/{folder}/{name}\n"
    for folder in ("trials/*", "attempts/*/*", "preflight/*", "preflight/attempts/*/*")
    for name in (f"{TRANSCRIPT}/", TRAJECTORY, "jobs/*/*/agent/", "jobs/*/*/steps/*/agent/")
)
QUICK_YAML = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@frozen(kw_only=True)
class EgressPolicy:
    mode: str
    scope: str = "runtime"
    allowed_hosts: tuple[str, ...]


@frozen(kw_only=True)
class RunRecord:
    """`run.json`: upstream's keys, then ours."""

    run_id: str
    checkpoint: str
    harness: str
    model: str
    provider: str
    cmd_template: str
    timeout_seconds: float | None
    started_at: str
    egress_policy: EgressPolicy
    methodology_comparable: bool = False
    methodology_notes: tuple[str, ...] = ()
    format_version: int = FORMAT_VERSION
    variant_id: str
    conditions_key: str
    """Equal for variants that share trials."""
    series_key: str
    """Equal for variants that differ only in `replicate`, the subset, the attempts or the prices."""
    work_conditions_key: str | None = None
    """Equal for variants whose agents work alike, whatever their verifiers."""
    rehearsal: bool
    harness_config: dict[str, Any] | None = None
    source_commit: str | None = None
    is_source_dirty: bool | None = None
    """The harness's source as git saw it when the run was opened. Neither is in an id."""
    fhbuild_version: str | None = None
    """That which opened the run. None is 0.1.0, whose tries had proxy variables and no images on `local`."""


def series_key(manifest: Manifest) -> str:
    return conditions_key(evolve(manifest, replicate=1))


def trial_name(task: TaskRef, attempt: int) -> str:
    return task.slug if attempt == 1 else f"{task.slug}@{attempt}"


def state_folder(out: Path) -> Path:
    return out / ".state"


def open_state(out: Path) -> Path:
    state = state_folder(out)
    if not (state / ".gitignore").exists():
        (state / "locks").mkdir(parents=True, exist_ok=True)
        write_atomically(state / ".gitignore", "*\n")
    (state / KEPT).mkdir(mode=0o700, exist_ok=True)
    return state


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def manifest_document(manifest: Manifest) -> dict[str, Any]:
    return {"variant_id": variant_id(manifest), "format_version": FORMAT_VERSION, **portable(manifest)}


def manifest_text(manifest: Manifest) -> str:
    return yaml.dump(manifest_document(manifest), Dumper=_Dumper, sort_keys=False, width=120)


def write_git_rules(folder: Path) -> None:
    for name, text in ((".gitignore", _IGNORED), (".gitattributes", "* -text\n")):
        if not ((folder / name).is_file() and (folder / name).read_text() == text):
            write_atomically(folder / name, text)


def write_run(folder: Path, manifest: Manifest, record: RunRecord) -> None:
    write_git_rules(folder)
    write_atomically(folder / MANIFEST, manifest_text(manifest), durable=True)
    write_json(folder / RUN, record, durable=True)


def _check_format(path: Path, version: object) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise EvidenceError(f"{path} is in format {version}, and this fhbuild reads up to {FORMAT_VERSION}; upgrade it")


def read_manifest(folder: Path) -> Manifest | None:
    """None for a run that fhbuild did not make."""
    path = folder / MANIFEST
    if not path.is_file():
        return None
    try:
        document = structure(yaml.load(path.read_bytes(), QUICK_YAML), dict[str, Any])
        _check_format(path, document.get("format_version"))
        return structure(document, Manifest)
    except (ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())[:200]
        raise EvidenceError(f"{path} cannot be read ({cause}); restore it from a backup or from git") from None


def read_run_record(folder: Path) -> RunRecord | None:
    """None unless `folder` is a run that fhbuild made."""
    if not ((folder / MANIFEST).is_file() and (folder / RUN).is_file()):
        return None
    record = read_record(folder / RUN, RunRecord)
    _check_format(folder / RUN, record.format_version)
    return record


def stored_runs(out: Path, harness: str | None = None) -> dict[Path, RunRecord]:
    """This workspace's own runs, of one harness or of all, oldest first."""
    names = os.listdir(out) if out.is_dir() else []
    folders = (out / name for name in names if harness in (None, name.rpartition("-")[0]))
    found = [(folder, record) for folder in folders if (record := read_run_record(folder))]
    return dict(sorted(found, key=lambda item: (item[1].started_at, item[0])))


def replicates(folder: Path) -> list[Path]:
    """The runs beside `folder` that were made under the same conditions but for `replicate`, oldest first."""
    own = read_run_record(folder)
    if own is None:
        return []
    return [
        other
        for other, record in stored_runs(folder.parent, own.harness).items()
        if record.series_key == own.series_key and record.conditions_key != own.conditions_key
    ]

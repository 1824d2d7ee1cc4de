"""From a command line's overrides to typed configurations, one for each job of a sweep."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import attrs
from attrs import evolve, frozen

from fhbuild.config.benchmark import BenchmarkSection, resolve_benchmark
from fhbuild.config.checkout import Checkout
from fhbuild.config.credentials import checked_secrets, refuse_credentials, refuse_keys_in_source
from fhbuild.config.files import BUILT_IN, BUNDLED, GROUPS, choices, read_small, refuse_near_misses, user_path
from fhbuild.config.memo import Compositions, Job
from fhbuild.config.tasks import Selection, TaskSet, select, warnings_of
from fhbuild.errors import ConfigError
from fhbuild.formatting import shortened
from fhbuild.harness import harness_config_of
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.convert import Mismatch, nearest, structure
from fhbuild.records.identity import digest
from fhbuild.records.manifest import (
    PROTOCOLS,
    Corpus,
    Egress,
    Harness,
    Limits,
    Manifest,
    Provider,
    RuntimeSettings,
    Source,
    Topology,
    Verifier,
)
from fhbuild.records.settings import Settings
from fhbuild.records.values import table, text
from fhbuild.store.content import digests
from fhbuild.store.source import list_source

__all__ = ["Configuration", "Loader", "choices", "load"]


MAX_ATTEMPTS = 1000
_SETTINGS = frozenset(attrs.fields_dict(Settings)) - {"secret_name"}
_KEYS = _SETTINGS | set(GROUPS) | (set(attrs.fields_dict(Manifest)) - {"corpora"})


@frozen(kw_only=True)
class Configuration:
    settings: Settings
    benchmark: Benchmark
    manifest: Manifest | None
    """None with `evidence=`."""
    overrides: tuple[str, ...]
    """This one job's, with no sweep left in them."""
    sets_jobs: bool
    """Otherwise `settings.jobs` is its runtime's default."""


def load(overrides: Sequence[str], project: Path, built_in: Path = BUILT_IN) -> list[Configuration]:
    return Loader(project, built_in).load(overrides)


def _strict[T](value: object, kind: type[T], key: str) -> T:
    return structure(value, kind, key=key, forbid_extra_keys=True)


def _as_list(section: dict[str, Any], key: str) -> dict[str, Any]:
    """One word stands for a list of one."""
    return {**section, key: [section[key]]} if isinstance(section.get(key), str) else section


def _mapping(plain: dict[str, Any], key: str) -> dict[str, Any]:
    return _strict(plain.get(key) or {}, dict[str, Any], key)


def _provider(written: dict[str, Any]) -> Provider:
    values = dict(_as_list(written, "protocols"))
    aliases = _strict(values.pop("aliases", None) or {}, dict[str, str], "provider.aliases")
    provider = _strict(values, Provider, "provider")
    routes = {route.removeprefix(f"{provider.route_prefix}/"): route for route in aliases.values()} | aliases
    return evolve(
        provider,
        model={name.lower(): route for name, route in routes.items()}.get(provider.model.lower(), provider.model),
        protocols=tuple(protocol for protocol in PROTOCOLS if protocol in provider.protocols),
    )


def _refuse_credentials_in(plain: dict[str, Any]) -> None:
    listed = (_as_list(table(plain, key), "secrets").get("secrets") for key in ("harness", "verifier"))
    named = [str(name) for names in listed if isinstance(names, list) for name in names]
    refuse_credentials(plain, text(table(plain, "provider").get("secret_name")), named)


class Loader:
    """Reads and hashes each file once, however many jobs name it.

    With `past`, the YAML and the harness's files are those of a revision. Tasks and benchmark files stay today's.
    """

    def __init__(self, project: Path, built_in: Path = BUILT_IN, past: Checkout | None = None) -> None:
        self._project, self._built_in, self._past = project, built_in, past
        self.compositions = Compositions(self._as_it_was(project), self._as_it_was(built_in))
        self.warnings: list[str] = []
        """Those that have not been shown."""
        self._known: dict[str, Any] = {}

    def load(self, overrides: Sequence[str]) -> list[Configuration]:
        try:
            return [self._configuration(plain, tuple(words)) for plain, words in self._jobs(overrides)]
        except Mismatch as error:
            raise ConfigError(str(error)) from None

    def _jobs(self, overrides: Sequence[str]) -> list[Job]:
        """Credentials are refused first, since any other refusal may quote a value."""
        self._once("names", lambda: refuse_near_misses(self._as_it_was(self._project), self._built_in))
        try:
            jobs = self.compositions.jobs(overrides)
        except ConfigError as error:
            for key, _, value in (word.lstrip("+").partition("=") for word in overrides):
                refuse_credentials(value, key=key)
            refuse_credentials(str(error))
            raise
        for plain, _ in jobs:
            _refuse_credentials_in(plain)
        return jobs

    def _as_it_was(self, path: Path) -> Path:
        return self._past.as_it_was(path) if self._past else path

    def settings(self, overrides: Sequence[str]) -> Settings:
        """For a command that needs no manifest."""
        own = [
            word for word in overrides if word.lstrip("+").partition("=")[0].split(".")[0] in {*_SETTINGS, "provider"}
        ]
        try:
            return self._settings(self._jobs(own)[0][0])
        except Mismatch as error:
            raise ConfigError(str(error)) from None

    def _once[T](self, inputs: object, compute: Callable[[], T]) -> T:
        key = repr(inputs)
        if key not in self._known:
            self._known[key] = compute()
        found: T = self._known[key]
        return found

    def _path(self, value: object, key: str) -> Path:
        return user_path(self._project, _strict(value, str, key))

    def _harness_path(self, value: object, key: str) -> Path:
        """Today's files never stand in for a revision's: an edit would be compared with itself, and pass any gate."""
        path = self._path(value, key)
        if self._past and not any(map(path.resolve().is_relative_to, (self._past.revision.top, BUNDLED.resolve()))):
            raise ConfigError(f"{key} ({path.resolve()}) is outside the repository")
        return self._as_it_was(path)

    def _configuration(self, plain: dict[str, Any], overrides: tuple[str, ...]) -> Configuration:
        for key in plain.keys() - _KEYS:
            raise ConfigError(f"{key} is not a key; {nearest(str(key), _KEYS)}")
        settings = self._settings(plain)
        imported = settings.evidence is not None
        section = _strict(plain.get("benchmark"), BenchmarkSection, "benchmark")
        benchmark = self._once(
            (section, imported), lambda: resolve_benchmark(section, self._project, for_imported_run=imported)
        )
        manifest = None if imported else self._manifest(plain, section, benchmark)
        return Configuration(
            settings=settings, benchmark=benchmark, manifest=manifest, overrides=overrides, sets_jobs="jobs" in plain
        )

    def _settings(self, plain: dict[str, Any]) -> Settings:
        values = {
            key: value for key, value in _as_list(plain, "fail_on").items() if key in _SETTINGS and value is not None
        }
        values["secret_name"] = str(_mapping(plain, "provider").get("secret_name") or "") or None
        jobs = values.pop("jobs", "auto")
        if jobs != "auto" and (type(jobs) is not int or jobs < 1):
            raise ConfigError(f"jobs must be auto or a whole number above 0, not {jobs!r}")
        paths = {
            key: self._path(value, key)
            for key, value in ({"out": "runs"} | values).items()
            if key in ("out", "evidence")
        }
        # Runta bills by the runtime and its quota is shared, so there `auto` has to be asked for.
        is_sequential = "jobs" not in plain and _mapping(plain, "runtime").get("kind") == "runta"
        return _strict(
            values | paths | {"jobs": 1 if is_sequential else None if jobs == "auto" else jobs}, Settings, ""
        )

    def _manifest(self, plain: dict[str, Any], section: BenchmarkSection, benchmark: Benchmark) -> Manifest:
        provider = _provider(_mapping(plain, "provider"))
        harness = self._harness(_as_list(_mapping(plain, "harness"), "secrets"), provider.secret_name)
        verifier = _strict(_as_list(_mapping(plain, "verifier"), "secrets"), Verifier, "verifier")
        secrets = checked_secrets("verifier", verifier.secrets, verifier.env, provider.secret_name)
        runtime = _strict(plain.get("runtime"), RuntimeSettings, "runtime")
        if runtime.kind != "local":
            runtime = evolve(
                runtime,
                harbor_version=runtime.harbor_version or section.harbor_version,
                pier_version=runtime.pier_version or section.pier_version,
            )
        egress = _strict(_as_list(_as_list(_mapping(plain, "egress"), "hosts"), "registries"), Egress, "egress")
        selection = self._selection(_strict(_as_list(_mapping(plain, "tasks"), "only"), TaskSet, "tasks"), section)
        counts = {
            key: _strict(plain.get(key, default), int, key)
            for key, default in (("attempts", section.attempts), ("replicate", 1))
        }
        if not (0 < counts["attempts"] <= MAX_ATTEMPTS and counts["replicate"] > 0):
            raise ConfigError(f"attempts must be between 1 and {MAX_ATTEMPTS}, and replicate 1 or more")
        return Manifest(
            harness=harness,
            provider=provider,
            runtime=runtime,
            topology=_strict(plain.get("topology"), Topology, "topology"),
            egress=evolve(
                egress,
                hosts=tuple(sorted({host.lower() for host in egress.hosts})),
                registries=tuple(sorted(set(egress.registries))),
            ),
            limits=_strict(_mapping(plain, "limits"), Limits, "limits"),
            verifier=evolve(verifier, secrets=secrets),
            corpora=selection.corpora,
            tasks=selection.tasks,
            benchmark=benchmark,
            attempts=counts["attempts"],
            replicate=counts["replicate"],
        )

    def _selection(self, chosen: TaskSet, section: BenchmarkSection) -> Selection:
        if not chosen.names_tasks:
            base = section.default_tasks or section.tasks
            chosen = evolve(base, **{key: value for key, value in attrs.asdict(chosen).items() if value})
        spare = section.tasks.corpora
        return self._once((chosen, spare), lambda: self._select(chosen, spare))

    def _select(self, chosen: TaskSet, spare: tuple[Corpus, ...]) -> Selection:
        selection = select(chosen, self._project, "tasks", spare)
        self.warnings += warnings_of(selection)
        return selection

    def _harness(self, written: dict[str, Any], secret_name: str | None) -> Harness:
        values = dict(_as_list(written, "include"))
        if (script := values.pop("install_script", None)) is not None:
            if values.get("install"):
                raise ConfigError("harness has both install and install_script; keep one")
            values["install"] = read_small(self._harness_path(script, "harness.install_script"))
            refuse_credentials(values["install"], secret_name, key="harness.install_script")
        source = values.pop("source", None)
        include = _strict(values.pop("include", None) or (), tuple[str, ...], "harness.include")
        harness = _strict(values, Harness, "harness")
        harness = evolve(harness, secrets=checked_secrets("harness", harness.secrets, harness.env, secret_name))
        harness_config_of(harness)
        if source is None:
            if include:
                raise ConfigError("harness.include names paths of harness.source, which is not set; set that too")
            return harness
        folder = self._harness_path(source, "harness.source").resolve()
        if harness.repo or not folder.is_dir():
            raise ConfigError(f"harness.source ({folder}) must be a folder, and stands in place of repo and commit")
        inputs = folder, include, secret_name
        return evolve(harness, source=self._once(inputs, lambda: self._source(*inputs)))

    def _source(self, folder: Path, include: tuple[str, ...], secret_name: str | None) -> Source:
        listing, left_out = list_source(folder, include)
        # A rehearsal builds the checkpoint that a paid run then uses, so every provider's key counts.
        usual = [f"{name.upper()}_API_KEY" for name in choices("provider", self._project, self._built_in)]
        refuse_keys_in_source(listing, [secret_name, *usual] if secret_name else usual)
        if left_out:
            names = shortened(", ".join(left_out), 200)
            self.warnings.append(f"harness.source leaves out {names}; name any that it needs in harness.include")
        commit = self._past.revision.commit if self._past and folder.is_relative_to(self._past.tree) else None
        return Source(digest(digests(listing)), folder, include, commit)

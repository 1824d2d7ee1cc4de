"""The resolved manifest: everything that can change an outcome or a score.

A default here is part of every id that leaves it out, so a released default never changes.
"""

import re
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urljoin, urlsplit

from attrs import evolve, field, frozen
from attrs.validators import ge, gt, optional

from fhbuild.records.benchmark import Benchmark
from fhbuild.records.convert import UNHASHED
from fhbuild.records.task import Environment

GROUPS = ("harness", "provider", "benchmark", "tasks", "runtime", "topology", "egress", "experiment")
"""The folders of conf/."""
RunnerName = Literal["builtin", "harbor", "pier"]
WireProtocol = Literal["chat", "responses", "messages"]
PROTOCOLS: tuple[WireProtocol, ...] = ("chat", "responses", "messages")
RUNNER_VERSIONS = {"harbor": "0.22.0", "pier": "0.3.1"}
"""Unless the benchmark or the runtime names another."""
DEFAULT_MEMORY_MB = 4096
HARNESS_NAME = re.compile(r"\w[\w.+-]{0,63}")
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _check_commit(commit: str | None) -> None:
    _require(
        commit is None or re.fullmatch(r"[0-9a-fA-F]{7,64}", commit),
        f".commit is {commit!r}, which is not a SHA; a branch or tag can move, so give the output of `git rev-parse`",
    )


def _check_repo(key: str, url: str | None) -> None:
    parts = urlsplit(url or "")
    has_login = parts.password or (parts.username and parts.scheme.startswith("http"))
    _require(not has_login, f".{key} holds a login, which would be stored; use git's credential helper or SSH")


def _check_variables(env: dict[str, str]) -> None:
    for name in env:
        _require(VARIABLE_NAME.fullmatch(name), f".env has {name!r}; a variable's name is letters, digits and _")


@frozen(kw_only=True)
class Toolchain:
    python: str | None = None
    node: str | None = None


@frozen
class Source:
    """A harness's folder, identified by the files that it takes. A manifest read back from a run has only that."""

    sha256: str
    path: Path | None = field(default=None, eq=False, metadata=UNHASHED)
    include: tuple[str, ...] = field(default=(), eq=False, metadata=UNHASHED)
    """Paths to take although git ignores them."""
    commit: str | None = field(default=None, eq=False, metadata=UNHASHED)
    """Set where `path` is a checkout that we made."""
    is_copy: bool = field(default=False, eq=False, metadata=UNHASHED)
    """`path` holds just what was taken."""

    def copied_to(self, path: Path) -> Source:
        return evolve(self, path=path, is_copy=True)


@frozen(kw_only=True)
class Harness:
    name: str
    version: str
    run: str | None = None
    agent: str | None = None
    """A Harbor or Pier agent, by name or import path, in place of `run`."""
    agent_options: dict[str, str] = field(factory=dict)
    repo: str | None = None
    commit: str | None = None
    source: Source | None = None
    """A local folder, in place of `repo`."""
    toolchain: Toolchain = Toolchain()
    install: str | None = None
    """Shell text. An `install_script` is read into it."""
    env: dict[str, str] = field(factory=dict)
    secrets: tuple[str, ...] = ()
    """Names of this machine's variables to pass to the harness. Their values are stored nowhere."""
    published: str | None = None
    """The published configuration that this harness reproduces, such as "codex"."""
    permission_tier: str | None = None
    tools_available: tuple[dict[str, Any], ...] | None = None
    state_recovery: dict[str, Any] | None = None
    tracing: dict[str, Any] | None = None
    label: str | None = field(default=None, metadata=UNHASHED)

    def __attrs_post_init__(self) -> None:
        _require(
            HARNESS_NAME.fullmatch(self.name),
            f".name is {self.name!r}; it names a folder, so use up to 64 letters, digits and -_.+, and set a label",
        )
        _require(bool(self.run) != bool(self.agent), "needs either run (a command) or agent (a runner's own), not both")
        _check_commit(self.commit)
        _check_repo("repo", self.repo)
        _require(bool(self.repo) == bool(self.commit), "needs repo and commit together; set both or neither")
        _require(not (self.repo and self.source), "has both repo and source; keep one")
        _check_variables(self.env)


@frozen(kw_only=True)
class Provider:
    name: str
    model: str
    """The LiteLLM route for a preset; for any other provider, the name that it serves."""
    route_prefix: str | None = None
    base_url: str | None = None
    """None only for the rehearsal."""
    messages_path: str = "messages"
    """Relative to `base_url`, so that overriding the base moves all three protocols."""
    secret_name: str | None = None
    allow_server_tools: bool = False
    protocols: tuple[WireProtocol, ...] = PROTOCOLS
    """What the provider serves. A call in any other protocol, and any Gemini call, is translated to chat."""
    any_model: bool = False
    """Accept a call under any model name, and send it to this model."""
    reasoning_effort: str | None = None
    """Replaces each call's own thinking settings."""
    max_output_tokens: int | None = field(default=None, validator=optional(gt(0)))
    """Replaces each call's own output cap, unless that is under 1,024, as a side call's is."""
    outage_seconds: float = field(default=300.0, metadata=UNHASHED)
    """How long the provider may fail every call before the trial is aborted."""

    def __attrs_post_init__(self) -> None:
        _require("chat" in self.protocols, ".protocols lacks chat, which the others are translated to; add it")
        if self.is_rehearsal:
            _require(not self.base_url, ".base_url has no use in a rehearsal; add provider=custom or another provider")
            return
        url = urlsplit(self.base_url or "")
        _require(
            url.scheme in ("http", "https") and url.hostname and not (url.username or url.query),
            ".base_url must look like https://host/v1, with no login or query",
        )
        # The value is not echoed: people paste the key itself here.
        _require(
            re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.secret_name or ""),
            ".secret_name must be the upper-case name of the variable that holds the key, such as ACME_API_KEY",
        )

    @property
    def is_rehearsal(self) -> bool:
        return self.name == "rehearsal"

    @property
    def wire_model(self) -> str:
        return self.model.removeprefix(f"{self.route_prefix}/") if self.route_prefix else self.model

    @property
    def host(self) -> str | None:
        return urlsplit(self.base_url or "").hostname

    @property
    def messages_url(self) -> str:
        return urljoin(f"{(self.base_url or '').rstrip('/')}/", self.messages_path)


@frozen(kw_only=True)
class Corpus:
    """Where the tasks of one suite are fetched from, at checkpoint time."""

    suite: str
    dataset: str | None = None
    registry: str | None = None
    """A Harbor registry.json that lists the dataset, by URL or absolute path, in place of Harbor's own."""
    repo: str | None = None
    commit: str | None = None
    folder: str = "."
    runner: Literal["harbor", "pier"] = "harbor"

    def __attrs_post_init__(self) -> None:
        _require(bool(self.dataset) != bool(self.repo), "needs either dataset, or repo and commit")
        _require(not self.dataset or "@" in self.dataset, ".dataset needs a version, as in name@1.0")
        _require(not self.repo or self.commit, ".commit is missing; pin the repo with a SHA")
        _check_commit(self.commit)
        _check_repo("repo", self.repo)


@frozen(kw_only=True)
class RuntimeSettings:
    kind: Literal["local", "docker", "runta"]
    runner: RunnerName | None = None
    """None: the built-in runner on `local`; elsewhere the one that a task's corpus names, else Harbor."""
    harbor_version: str | None = None
    pier_version: str | None = None
    runner_command: str | None = None
    """Replaces the Harbor or Pier command line."""
    image: str | None = None
    """For tasks that name no image of their own."""
    stop_grace_seconds: int | None = None
    cpus: int | None = field(default=None, validator=optional(gt(0)))
    memory_mib: int | None = field(default=None, validator=optional(gt(0)))
    disk_size_gib: int | None = field(default=None, validator=optional(gt(0)))
    system_runc: bool = True
    prepull: bool = False
    warmup: Corpus | None = None
    """One task of it is run by Harbor's oracle before a Runta checkpoint is made."""
    transport_attempts: int = field(default=5, validator=gt(0), metadata=UNHASHED)
    retry_delay_seconds: float = field(default=2.0, validator=ge(0), metadata=UNHASHED)
    poll_seconds: float = field(default=2.0, validator=gt(0), metadata=UNHASHED)
    endpoint: str | None = field(default=None, metadata=UNHASHED)
    checkpoint_timeout_seconds: float = field(default=900.0, metadata=UNHASHED)
    keep_build_runtime: bool = field(default=False, metadata=UNHASHED)
    quota_cpus: int = field(default=32, metadata=UNHASHED)
    quota_memory_mib: int = field(default=65536, metadata=UNHASHED)

    def runner_for(self, corpus: Corpus | None = None) -> RunnerName:
        """The runner of a corpus's tasks, or of those that are in no corpus."""
        if self.runner:
            return self.runner
        if self.kind == "local":
            return "builtin"
        return corpus.runner if corpus else "harbor"

    @property
    def uses_builtin_runner(self) -> bool:
        return self.runner_for() == "builtin"


@frozen(kw_only=True)
class Topology:
    kind: Literal["container-cli", "runtime-service", "external-service"] = "container-cli"
    start: str | None = None
    health_check: str | None = None
    health_timeout_seconds: float = 60.0
    reset: str | None = None
    version: str | None = None
    resources: str | None = None

    def __attrs_post_init__(self) -> None:
        needs = {"runtime-service": ("start", "health_check"), "external-service": ("reset", "version", "resources")}
        for key in needs.get(self.kind, ()):
            _require(getattr(self, key), f".{key} is missing; {self.kind} needs {', '.join(needs[self.kind])}")


@frozen(kw_only=True)
class Egress:
    mode: Literal["allowlist", "open"] = "allowlist"
    hosts: tuple[str, ...] = ()
    registries: tuple[Literal["apt", "npm", "pip"], ...] = ()

    def __attrs_post_init__(self) -> None:
        for host in self.hosts:
            _require(
                re.fullmatch(r"(\*\.)?[\w.-]+(:\d+)?", host),
                f".hosts has {host!r}; give a bare name such as example.com or *.example.com",
            )


@frozen(kw_only=True)
class Limits:
    """None leaves a limit to the task."""

    agent_timeout_seconds: float | None = field(default=None, validator=optional(gt(0)))
    trial_usd: float | None = field(default=None, validator=optional(gt(0)))
    memory_mb: int | None = field(default=None, validator=optional(gt(0)))
    processes: int = field(default=1024, validator=gt(0))
    disk_mb: int | None = field(default=None, validator=optional(gt(0)))
    log_mb: int = field(default=1024, validator=gt(0))
    watchdog_slack_seconds: float = field(default=600.0, validator=gt(0))

    def memory_mb_for(self, environment: Environment) -> int:
        return self.memory_mb or environment.memory_mb or DEFAULT_MEMORY_MB


@frozen(kw_only=True)
class Mirror:
    """A git repository that the verifier clones, served read-only from the checkpoint."""

    url: str
    commit: str

    def __attrs_post_init__(self) -> None:
        _check_commit(self.commit)
        _check_repo("url", self.url)


@frozen(kw_only=True)
class Verifier:
    env: dict[str, str] = field(factory=dict)
    secrets: tuple[str, ...] = ()
    """Names of this machine's variables to pass to the verifier. Their values are stored nowhere."""
    mirrors: tuple[Mirror, ...] = ()

    def __attrs_post_init__(self) -> None:
        _check_variables(self.env)


@frozen(kw_only=True)
class TaskRef:
    id: str
    sha256: str
    """Of the task's folder, or of its corpus pin."""
    path: Path | None = field(default=None, eq=False, metadata=UNHASHED)
    """None for a task that is fetched into the checkpoint."""

    @property
    def suite(self) -> str:
        return self.id.partition("/")[0]

    @property
    def name(self) -> str:
        return self.id.partition("/")[2]

    @property
    def slug(self) -> str:
        return self.id.replace("/", "-")


@frozen(kw_only=True)
class Manifest:
    harness: Harness
    provider: Provider
    runtime: RuntimeSettings
    topology: Topology = Topology()
    egress: Egress = Egress()
    limits: Limits = Limits()
    verifier: Verifier = Verifier()
    replicate: int = field(default=1, validator=gt(0))
    attempts: int = field(default=1, validator=gt(0))
    corpora: tuple[Corpus, ...] = ()
    tasks: tuple[TaskRef, ...]
    benchmark: Benchmark

    @property
    def secret_names(self) -> tuple[str, ...]:
        return (*self.harness.secrets, *self.verifier.secrets)

    @property
    def may_translate(self) -> bool:
        """No provider is called in Gemini's protocol, and only a harness's variables or commands show that it is."""
        harness = self.harness
        speaks_gemini = "gemini" in " ".join([harness.run or "", harness.agent or "", *harness.env]).lower()
        return speaks_gemini or self.provider.protocols != PROTOCOLS

    def corpus_of(self, task: TaskRef) -> Corpus | None:
        return next((corpus for corpus in self.corpora if corpus.suite == task.suite), None)

    def runner_of(self, task: TaskRef) -> RunnerName:
        return self.runtime.runner_for(self.corpus_of(task))


DEFAULT_IMAGE = "python:3.12-bookworm"
"""It has bash, git, curl and Python. A change here would change results under unchanged ids."""


def generic_image(manifest: Manifest) -> str:
    return manifest.runtime.image or DEFAULT_IMAGE

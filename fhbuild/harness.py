"""The four Harness-Bench dimensions of a harness: their record, hash, diff and label.

The JSON, the hash and the diff are those of fd-evals (github.com/sattyamjjain/ferrumdeck), byte for byte.
"""

import math
from collections.abc import Mapping
from typing import Any

from attrs import frozen

from fhbuild.errors import ConfigError
from fhbuild.records.convert import Mismatch, structure, unstructure
from fhbuild.records.diff import changes
from fhbuild.records.identity import digest
from fhbuild.records.manifest import Harness

__all__ = [
    "HarnessConfig",
    "HarnessConfigDelta",
    "HarnessConfigDiff",
    "StateRecoveryConfig",
    "ToolBinding",
    "TracingConfig",
    "diff_harness_configs",
    "label_for_model_harness",
]

_TOOLS = "tools_available"
_DIMENSIONS = ("permission_tier", _TOOLS, "state_recovery", "tracing")


def _without_nulls(record: object) -> dict[str, Any]:
    return {key: value for key, value in unstructure(record).items() if value is not None}


@frozen
class ToolBinding:
    name: str
    version: str | None = None


@frozen
class StateRecoveryConfig:
    max_retries: int = 0
    max_iterations: int = 0
    on_error: str = "stop"
    replay_seed: int | None = None


@frozen
class TracingConfig:
    exporter: str = "otlp"
    sample_rate: float = 1.0
    gen_ai_semconv_version: str | None = None


@frozen
class HarnessConfig:
    harness_id: str
    label: str
    permission_tier: str = "deny_by_default"
    tools_available: tuple[ToolBinding, ...] = ()
    state_recovery: StateRecoveryConfig = StateRecoveryConfig()
    tracing: TracingConfig = TracingConfig()
    anchor: str = "Harness-Bench"

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> HarnessConfig:
        """Unknown keys are ignored. Only the two counters and the sample rate are converted."""
        recovery, tracing = data.get("state_recovery") or {}, data.get("tracing") or {}
        return cls(
            harness_id=data["harness_id"],
            label=data.get("label", data["harness_id"]),
            permission_tier=data.get("permission_tier", "deny_by_default"),
            tools_available=tuple(
                ToolBinding(tool["name"], tool.get("version")) for tool in data.get("tools_available") or ()
            ),
            state_recovery=StateRecoveryConfig(
                int(recovery.get("max_retries", 0)),
                int(recovery.get("max_iterations", 0)),
                recovery.get("on_error", "stop"),
                recovery.get("replay_seed"),
            ),
            tracing=TracingConfig(
                tracing.get("exporter", "otlp"),
                float(tracing.get("sample_rate", 1.0)),
                tracing.get("gen_ai_semconv_version"),
            ),
            anchor=data.get("anchor", "Harness-Bench"),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "harness_id": self.harness_id,
            "label": self.label,
            "permission_tier": self.permission_tier,
            "tools_available": [_without_nulls(tool) for tool in self.tools_available],
            "state_recovery": _without_nulls(self.state_recovery),
            "tracing": _without_nulls(self.tracing),
            "anchor": self.anchor,
        }

    def content_hash(self) -> str:
        """SHA-256 of the id and the four dimensions. The label and the order of the tools do not count."""
        hashed = {key: value for key, value in self.to_dict().items() if key in ("harness_id", *_DIMENSIONS)}
        hashed["tools_available"].sort(key=lambda tool: tool["name"])
        return digest(hashed)


@frozen(kw_only=True)
class HarnessConfigDelta:
    permission_tier_changed: bool
    added_tools: tuple[ToolBinding, ...]
    removed_tools: tuple[ToolBinding, ...]
    version_changed_tools: tuple[tuple[ToolBinding, ToolBinding], ...]
    """Pairs of baseline and current."""
    state_recovery_changed: bool
    tracing_changed: bool

    def to_dict(self) -> dict[str, Any]:
        return {
            "permission_tier_changed": self.permission_tier_changed,
            "added_tools": [_without_nulls(tool) for tool in self.added_tools],
            "removed_tools": [_without_nulls(tool) for tool in self.removed_tools],
            "version_changed_tools": [
                {"baseline": _without_nulls(baseline), "current": _without_nulls(current)}
                for baseline, current in self.version_changed_tools
            ],
            "state_recovery_changed": self.state_recovery_changed,
            "tracing_changed": self.tracing_changed,
        }


@frozen(kw_only=True)
class HarnessConfigDiff:
    baseline: HarnessConfig | None
    current: HarnessConfig | None
    delta: HarnessConfigDelta | None = None
    """None when a side is missing or the harness is shared."""
    shared_harness: bool = False

    def to_dict(self) -> dict[str, Any]:
        parts = {"baseline": self.baseline, "current": self.current, "delta": self.delta}
        return {**{key: part and part.to_dict() for key, part in parts.items()}, "shared_harness": self.shared_harness}


def diff_harness_configs(baseline: HarnessConfig | None, current: HarnessConfig | None) -> HarnessConfigDiff:
    if baseline is None or current is None:
        return HarnessConfigDiff(baseline=baseline, current=current)
    if baseline.content_hash() == current.content_hash():
        return HarnessConfigDiff(baseline=baseline, current=current, shared_harness=True)
    before, after = ({tool.name: tool for tool in side.tools_available} for side in (baseline, current))
    delta = HarnessConfigDelta(
        permission_tier_changed=baseline.permission_tier != current.permission_tier,
        added_tools=tuple(after[name] for name in sorted(after.keys() - before.keys())),
        removed_tools=tuple(before[name] for name in sorted(before.keys() - after.keys())),
        version_changed_tools=tuple(
            (before[name], after[name]) for name in sorted(before.keys() & after.keys()) if before[name] != after[name]
        ),
        state_recovery_changed=baseline.state_recovery != current.state_recovery,
        tracing_changed=baseline.tracing != current.tracing,
    )
    return HarnessConfigDiff(baseline=baseline, current=current, delta=delta)


def label_for_model_harness(model: str | None, harness: HarnessConfig | None) -> str:
    return f"{model or 'unknown-model'} × {harness.label if harness else '(no harness)'}"


def describe_changes(baseline: HarnessConfig | None, current: HarnessConfig | None) -> tuple[str, ...]:
    """A line for each change in a dimension."""
    delta = diff_harness_configs(baseline, current).delta
    if not (baseline and current and delta):
        return ()

    def shown(value: object) -> str:
        return "unset" if value is None else str(value)

    before, after = ({key: side.to_dict()[key] for key in _DIMENSIONS if key != _TOOLS} for side in (baseline, current))
    return (
        *(f"tool added: {tool.name}" for tool in delta.added_tools),
        *(f"tool removed: {tool.name}" for tool in delta.removed_tools),
        *(f"tool {new.name}: {shown(old.version)} → {shown(new.version)}" for old, new in delta.version_changed_tools),
        *(f"{change.key}: {shown(change.before)} → {shown(change.after)}" for change in changes(before, after)),
    )


def readable_config(data: Any) -> HarnessConfig | None:
    """Of a run made elsewhere, whose scores stand even if this part of it is malformed."""
    try:
        config = HarnessConfig.from_dict(data)
    except AttributeError, KeyError, OverflowError, TypeError, ValueError:
        return None
    names = (config.harness_id, config.label, *(tool.name for tool in config.tools_available))
    return (
        config if all(isinstance(name, str) for name in names) and math.isfinite(config.tracing.sample_rate) else None
    )


def harness_config_of(harness: Harness) -> HarnessConfig | None:
    """What a harness's YAML declares, checked strictly; None if it declares no dimension."""
    declared = {key: value for key in _DIMENSIONS if (value := getattr(harness, key)) is not None}
    if not declared:
        return None
    named = {"harness_id": harness.name, "label": harness.label or harness.name, **declared}
    try:
        config = structure(named, HarnessConfig, key="harness", forbid_extra_keys=True)
    except Mismatch as error:
        raise ConfigError(str(error)) from None
    if not 0 <= config.tracing.sample_rate <= 1:
        raise ConfigError(f"harness.tracing.sample_rate is {config.tracing.sample_rate:g}; give a share from 0 to 1")
    for key in ("max_retries", "max_iterations"):
        if (limit := getattr(config.state_recovery, key)) < 0:
            raise ConfigError(f"harness.state_recovery.{key} is {limit}; give 0 or more")
    for tool in config.tools_available:
        if not tool.name or "," in tool.name:
            raise ConfigError(f"harness.tools_available has the name {tool.name!r}; give each tool its own entry")
    return config


def dimension_variables(harness: Harness) -> dict[str, str]:
    """Only what is declared, so that a harness keeps its own defaults. Tracing is recorded, never imposed."""
    variables = {
        f"FH_{key.upper()}": str(value) for key, value in (harness.state_recovery or {}).items() if value is not None
    }
    if harness.permission_tier is not None:
        variables["FH_PERMISSION_TIER"] = harness.permission_tier
    if harness.tools_available is not None:
        variables["FH_TOOLS"] = ",".join(tool["name"] for tool in harness.tools_available)
    return variables

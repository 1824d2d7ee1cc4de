"""Where a run departs from the rules of `frontier-v1.1`. They need no control."""

from collections import Counter
from collections.abc import Iterator

from fhbuild.formatting import plural
from fhbuild.records.benchmark import Benchmark, Requirements
from fhbuild.records.manifest import Limits, Manifest
from fhbuild.records.results import Candidate


def departures_of(candidate: Candidate, manifest: Manifest | None, benchmark: Benchmark) -> tuple[str, ...]:
    """A sentence for each. What a run made elsewhere does not record is a departure too."""
    required = benchmark.requires
    found = [*_of_results(candidate, benchmark)]
    if manifest:
        found += [*_of_provider(manifest, required), *_of_environment(manifest, required)]
    elif required.dataset or required.provider_host or required.runtime:
        found.append("The run was made elsewhere, so its task files, request rules and resources cannot be checked.")
    return tuple(found)


def _of_results(candidate: Candidate, benchmark: Benchmark) -> Iterator[str]:
    if candidate.rehearsal:
        yield "It is a rehearsal, with no model."
    elif not benchmark.holds_model(candidate.model):
        wanted = ", ".join(benchmark.requires.models) or benchmark.model
        yield f"Its model, {candidate.model or 'which is not recorded'}, is not the benchmark's ({wanted})."
    if benchmark.prices_overridden:
        yield "Its prices are not the benchmark's."
    if candidate.benchmark is None:
        yield "Its tasks are not the benchmark's."
    scored = Counter(cell.id for cell in candidate.all_cells if cell.is_valid)
    attempts = benchmark.requires.attempts or candidate.attempts
    if uneven := sum(scored[cell.id] != attempts for cell in candidate.task_details):
        yield f"{uneven} of its {len(candidate.task_details)} tasks lack exactly {plural(attempts, 'scored attempt')}."
    if candidate.unchecked:
        yield f"It has no raw evidence for {plural(candidate.unchecked, 'outcome')}."
    if redone := sum(each.status != "infra_invalid" for each in candidate.earlier_tries if each.id in scored):
        yield f"It left out {plural(redone, 'scored trial')}, and only invalid ones may be run again."


def _of_provider(manifest: Manifest, required: Requirements) -> Iterator[str]:
    provider = manifest.provider
    if provider.is_rehearsal:
        return
    if required.provider_host not in (None, provider.host):
        yield f"Its provider is {provider.host}, not {required.provider_host}."
    for key in ("reasoning_effort", "max_output_tokens"):
        wanted, found = getattr(required, key), getattr(provider, key, None)
        if wanted not in (None, found):
            yield f"provider.{key} is {'not set' if found is None else found}, where the benchmark has {wanted}."
    if provider.allow_server_tools and required.provider_host:
        yield "It allows the provider's own tools, such as web search."


def _of_environment(manifest: Manifest, required: Requirements) -> Iterator[str]:
    runtime, limits = manifest.runtime, manifest.limits
    if required.dataset and [corpus.dataset for corpus in manifest.corpora] != [required.dataset]:
        yield f"Its task files are not from the package {required.dataset}."
    if required.runtime not in (None, runtime.kind):
        yield f"It ran on {runtime.kind}, not on {required.runtime}."
    elif required.disk_size_gib not in (None, runtime.disk_size_gib):
        yield f"runtime.disk_size_gib is {runtime.disk_size_gib}, where the benchmark has {required.disk_size_gib}."
    own = Limits()
    for key in ("agent_timeout_seconds", "memory_mb", "disk_mb", "trial_usd"):
        if getattr(limits, key) != getattr(own, key):
            yield f"limits.{key} stands in place of each task's own limits."
    if required.dataset and manifest.egress.mode != "open":
        yield "An allowlist stands in place of each task's own network policy."

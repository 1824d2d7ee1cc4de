from pathlib import Path

import attrs
import yaml
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.records.benchmark import Benchmark, PriceTable, Rates
from fhbuild.records.convert import significant, structure
from fhbuild.records.identity import checkpoint_key, conditions_key, variant_id
from fhbuild.records.manifest import Harness, Limits, Manifest, Provider, RuntimeSettings, TaskRef
from fhbuild.store.runs import manifest_text

variables = st.dictionaries(st.from_regex(r"[A-Z]{1,4}", fullmatch=True), st.text(max_size=20), max_size=4)


def prices(output=15.0):
    return PriceTable(version="v", models={"m": Rates(fresh_input=3.0, cache_write=3.0, cache_read=0.3, output=output)})


def manifest(**harness):
    return Manifest(
        harness=Harness(**{"name": "h", "version": "1", "run": "h", **harness}),
        provider=Provider(name="rehearsal", model="m"),
        runtime=RuntimeSettings(kind="local"),
        tasks=(TaskRef(id="s/a", sha256="0"),),
        benchmark=Benchmark(name="b", task_ids=("s/a",), prices=prices()),
    )


@given(variables, st.text(), st.text(min_size=1))
def test_order_labels_and_paths_move_no_id(env, label, folder):
    plain = manifest(env=env)
    dressed = manifest(env=dict(reversed(env.items())), label=label)
    dressed = evolve(dressed, tasks=(TaskRef(id="s/a", sha256="0", path=Path(folder)),))
    assert variant_id(dressed) == variant_id(plain)


@given(variables, variables)
def test_different_conditions_have_different_keys_and_one_checkpoint(one, other):
    first, second = manifest(env=one), manifest(env=other)
    assert (variant_id(first) == variant_id(second)) == (one == other)
    assert (conditions_key(first) == conditions_key(second)) == (one == other)
    assert checkpoint_key(first) == checkpoint_key(second)


@given(variables, st.text(min_size=1), st.sampled_from(["1.10", "no", "0012345", "1234e56", "12:30", "~"]))
def test_a_stored_manifest_reads_back_to_the_same_id(env, run, version):
    written = manifest(env=env, run=run, version=version)
    assert variant_id(structure(yaml.safe_load(manifest_text(written)), Manifest)) == variant_id(written)


def test_a_new_optional_setting_moves_no_id():
    @attrs.frozen(kw_only=True)
    class LaterLimits(Limits):
        gpus: int = 0

    assert significant(LaterLimits(log_mb=1)) == significant(Limits(log_mb=1))
    assert significant(LaterLimits(gpus=1)) != significant(Limits())


def test_whole_and_fractional_spellings_of_a_number_agree():
    spelt = [significant(structure({"agent_timeout_seconds": seconds}, Limits)) for seconds in (5400, 5400.0)]
    assert repr(spelt[0]) == repr(spelt[1])


def test_prices_are_a_condition_only_under_a_cap():
    def key(limits, output):
        base = manifest()
        return conditions_key(evolve(base, limits=limits, benchmark=evolve(base.benchmark, prices=prices(output))))

    assert key(Limits(), 1.0) == key(Limits(), 2.0)
    assert key(Limits(trial_usd=1.0), 1.0) != key(Limits(trial_usd=1.0), 2.0)

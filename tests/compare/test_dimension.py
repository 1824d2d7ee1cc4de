import hashlib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.config.load import load
from fhbuild.errors import ConfigError
from fhbuild.harness import (
    HarnessConfig,
    describe_changes,
    diff_harness_configs,
    dimension_variables,
    harness_config_of,
    label_for_model_harness,
)


def config(**keys):
    return HarnessConfig.from_dict({"harness_id": "h", **keys})


def harness(project, text):
    project.write("conf/harness/h.yaml", f'name: h\nversion: "1"\nrun: agent\n{text}\n')
    return load(["harness=h", "tasks.limit=1"], project.folder)[0].manifest.harness


def test_the_hashed_text_is_fd_evals():
    tools = [{"name": "é"}, {"name": "a", "version": 2}, {"name": "Z", "version": None}, {"name": "a", "version": ""}]
    found = config(
        tools_available=tools, state_recovery={"max_retries": "3", "replay_seed": 0}, tracing={"sample_rate": 1}
    )
    text = (
        '{"harness_id":"h","permission_tier":"deny_by_default",'
        '"state_recovery":{"max_iterations":0,"max_retries":3,"on_error":"stop","replay_seed":0},'
        '"tools_available":[{"name":"Z"},{"name":"a","version":2},{"name":"a","version":""},{"name":"\\u00e9"}],'
        '"tracing":{"exporter":"otlp","sample_rate":1.0}}'
    )
    assert found.content_hash() == hashlib.sha256(text.encode()).hexdigest()


@given(st.lists(st.text(), unique=True), st.text(), st.randoms())
def test_a_label_and_the_order_of_tools_are_kept_but_not_hashed(names, label, rng):
    first = config(tools_available=[{"name": name} for name in names])
    shuffled = [{"name": name} for name in rng.sample(names, len(names))]
    second = config(tools_available=shuffled, label=label, anchor="other", unknown=1)
    assert second.to_dict()["tools_available"] == shuffled
    assert HarnessConfig.from_dict(json.loads(json.dumps(second.to_dict()))) == second
    assert diff_harness_configs(first, second).to_dict()["shared_harness"] is True


def test_a_diff_names_each_change():
    old = config(tools_available=[{"name": "a", "version": "1"}, {"name": "a"}, {"name": "b"}])
    new = config(tools_available=[{"name": "c"}, {"name": "a", "version": "2"}], tracing={"sample_rate": 0.5})
    assert describe_changes(old, new) == (
        "tool added: c",
        "tool removed: b",
        "tool a: unset → 2",
        "tracing.sample_rate: 1.0 → 0.5",
    )
    assert not any(diff_harness_configs(config(), config(harness_id="other")).to_dict()["delta"].values())
    missing = diff_harness_configs(None, new).to_dict()
    assert missing == {"baseline": None, "current": new.to_dict(), "delta": None, "shared_harness": False}


def test_group_labels():
    assert label_for_model_harness("m", config(label="Mine")) == "m × Mine"
    assert label_for_model_harness("", None) == "unknown-model × (no harness)"


def test_the_published_vectors(conformance):
    text = (conformance / "reference/harness-dimension.md").read_text().partition("## Test vectors")[2]
    documents = [json.loads(found) for found in re.findall(r'\{"harness_id".*\}', text)]
    fixture = json.loads((conformance / "data/fd-evals/harness_alignment_failure.json").read_text())
    sides = [fixture[role]["harness_config"] for role in ("baseline", "current")]
    configs = [HarnessConfig.from_dict(each) for each in (documents[0], documents[2], *sides, *documents[4:])]
    assert [each.content_hash() for each in configs] == re.findall(r"\b[0-9a-f]{64}\b", text)
    deltas = [
        json.dumps(diff_harness_configs(*configs[at : at + 2]).to_dict()["delta"], separators=",:") for at in (2, 4)
    ]
    assert deltas == re.findall(r"^delta +(.*)", text, re.MULTILINE)
    assert [each.to_dict() for each in configs[2:4]] == sides


def test_only_what_is_declared_reaches_the_harness(project):
    plain = harness(project, "")
    assert (harness_config_of(plain), dimension_variables(plain)) == (None, {})
    declared = harness(project, "tools_available: []\nstate_recovery: {replay_seed: 0}\ntracing: {exporter: otlp}")
    assert dimension_variables(declared) == {"FH_TOOLS": "", "FH_REPLAY_SEED": "0"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("state_recovery: {max_retrys: 1}", "did you mean max_retries"),
        ("state_recovery: {max_iterations: many}", "max_iterations must be a whole number"),
        ("state_recovery: {max_retries: -1}", "give 0 or more"),
        ("tools_available: [{name: a, version: 1.10}]", "put it in quotes"),
        ("tools_available: [{name: 'a,b'}]", "its own entry"),
        ("tracing: {sample_rate: 50}", "from 0 to 1"),
    ],
)
def test_a_wrong_dimension_is_refused(project, text, words):
    with pytest.raises(ConfigError, match=words):
        harness(project, text)

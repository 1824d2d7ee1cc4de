"""Names for the variants of one command."""

import re

import pytest

from fhbuild.config.load import Loader
from fhbuild.config.variants import variants_of
from fhbuild.report.variant_names import changed_settings, variant_names

LONG = "harness.env.THE_MOST_ITERATIONS_OF_THE_LOOP"


@pytest.fixture
def names(tmp_path):
    return lambda *words: [str(name) for name in variant_names(variants_of(words, Loader(tmp_path))).values()]


def test_every_swept_setting_is_named_whole(names):
    found = names(f"{LONG}='10','100'", "attempts=1,2", "replicate=1,2")
    assert len(set(found)) == 8
    assert f"my-harness 1.0.0 · {LONG}=100 · replicate=2 · attempts=1" in found


def test_other_harnesses_need_only_their_labels(names):
    assert names("harness=my-harness,my-harness-strict") == ["my-harness 1.0.0", "my-harness-strict 1.0.0"]


def test_a_choice_stands_for_the_keys_that_it_brings(names):
    assert names("provider=moonshot,together") == [
        f"my-harness 1.0.0 · provider.name={n}" for n in ("moonshot", "together")
    ]


def test_of_a_list_only_what_differs_is_named(names):
    assert [name.partition(" · ")[2] for name in names("egress.hosts=[a.org,b.org],[a.org,c.org]")] == [
        "egress.hosts=[b.org, 1 in common]",
        "egress.hosts=[c.org, 1 in common]",
    ]


def test_what_changed_has_every_key(tmp_path):
    one, other = variants_of(["provider=moonshot,together"], Loader(tmp_path))
    changes = {key: values for key, *values in changed_settings(one.manifest, other.manifest)}
    assert changes["provider.secret_name"] == ["MOONSHOT_API_KEY", "TOGETHER_API_KEY"]
    assert {"provider.name", "provider.model", "provider.base_url"} < changes.keys()


def test_tasks_stand_for_the_corpora_that_they_bring(names):
    found = names("provider=moonshot", "experiment=frontier-v1.1,frontier-v1.1-lite")
    assert [re.findall(r"([\w.]+)=", name) for name in found] == [["tasks", "benchmark.name"]] * 2

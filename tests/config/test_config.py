import json
import os

import hydra
import pytest
from omegaconf import OmegaConf

from fhbuild import api
from fhbuild.config.compose import Composer
from fhbuild.config.files import BUILT_IN
from fhbuild.errors import ConfigError
from tests import tiny

ACME = 'name: acme\nversion: "1.4.0"\nrun: acme < "$FH_INSTRUCTION"\n'


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return project


def manifest(*overrides):
    [variant] = api.variants(*overrides)
    return variant.manifest


def variant_id(*overrides):
    [variant] = api.variants(*overrides)
    return variant.id


@pytest.mark.parametrize("program", ["doit", "fhbuild"])
def test_bad_input_is_one_line_and_starts_nothing(project, program):
    line = project.refusal("report", "provider=moonshoot", program=program)
    assert "did you mean moonshot?" in line
    assert not (project.folder / "runs").exists()


@pytest.mark.parametrize("program", ["doit", "fhbuild"])
def test_a_missing_key_is_named_before_any_checkpoint(project, program):
    assert "MOONSHOT_API_KEY is not set" in project.refusal("report", "provider=moonshot", program=program)
    assert not (project.folder / "runs").exists()


def test_manifest_is_the_same_through_both_doors_and_warns_of_another_model(project):
    words = ("manifest", "provider=moonshot,together", "provider.model=glm-5", "format=json")
    by_doit, by_script = project.run(*words, program="doit"), project.run(*words)
    assert by_doit.stdout == by_script.stdout
    assert [json.loads(line)["provider"]["name"] for line in by_doit.stdout.splitlines()] == ["moonshot", "together"]
    assert "glm-5 is not Kimi K3" in by_doit.stderr


def test_a_misspelt_target_gets_the_nearest(project):
    assert "did you mean report?" in project.refusal("reprot")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["harness.comit=abcdef1"], "harness.comit is not a key; did you mean commit?"),
        (["+harness.comit=abcdef1"], "did you mean commit?"),
        (["lable=x"], "lable is not a key; did you mean label?"),
        (["budget.usb=3"], "budget.usb is not a key; did you mean usd?"),
        (["harness.version=1.10"], "harness.version was read as the number 1.1; put it in quotes"),
        (["harness.repo=r", "harness.commit=main"], "harness.commit is 'main', which is not a SHA"),
        (["harness.repo=https://me:pw@example.com/r", "harness.commit=abcdef1"], "holds a login"),
        (["provider=custom"], "provider.base_url is missing"),
        (["provider=moonshot", "provider.secret_name=sk-abc"], "must be the upper-case name"),
        (["provider=moonshot", "provider.base_url=localhost"], "provider.base_url must look like"),
        (["harness.env.A=${oc.env:HOME}"], "provider.secret_name"),
        (["harness.run=echo ${HOME}"], r"write $NAME or \${NAME}"),
        (["harness.version=é=1"], "\"harness.version='é=1'\""),
        (["jobs=0"], "jobs must be auto or a whole number"),
        (["jobs=1,2"], "cannot be swept"),
        (["harness.env.PROMPT=Be brief, and kind"], "would start a sweep of 2 variants"),
        (["harness.run=echo a,b c"], "would start a sweep"),
        (["verifier.env.A=你好,世界"], "would start a sweep"),
        (["limits=3"], "limits must be a mapping"),
        (["provider.aliases=[a]"], "provider.aliases must be a mapping"),
        (["attempts=0"], "attempts must be between"),
        (["budget.usd=lots"], "budget.usd must be a number"),
        (["budget.usd=nan"], "budget.usd must be a number"),
        (["limits.trial_usd=-1"], "limits.trial_usd must be > 0, not -1"),
        (["egress.hosts=[https://example.com]"], "give a bare name"),
        (["tasks.only=nothing-like-it"], "matches no task"),
        (["tasks.path=absent.txt"], "absent.txt cannot be read"),
        (["topology=external-service"], "topology.reset is missing"),
        (["replicate=range(1,100000)"], "more than 2000 variants"),
        (["replicate=range(1,3,0)"], "must not be zero"),
        (["tasks.path=~nobody-here/tasks"], "~nobody-here/tasks cannot be read"),
        (["harness.source=~nobody-here"], "must be a folder"),
        (["benchmark.results=~nobody-here.csv"], "cannot be read"),
        (["control=my-harness"], "is the harness under test"),
    ],
)
def test_refusals(here, overrides, expected):
    with pytest.raises(ConfigError) as refusal:
        api.variants(*overrides)
    assert expected in str(refusal.value)
    assert "\n" not in str(refusal.value)


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


def chain(reference):
    return ACME + "env:\n  A0: x\n" + "".join(f"  A{n + 1}: '{reference % n * 10}'\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ACME.replace('"1.4.0"', "1.10"), "harness.version was read as the number 1.1"),
        (ACME + "repo: r\ncommit: 1234567\n", "harness.commit was read as the number"),
        (ACME + "toolchain:\n\tpython: '3'\n", "acme.yaml, line 5"),
        (ACME.replace("name: ", "name:\xa0"), "no-break spaces"),
        (ACME + "name: twice\n", "duplicate key name"),
        (ACME.replace("run:", "Run:"), "did you mean run?"),
        (ACME + "env: {WHEN: '${now:%H}'}\n", "acme.yaml: ${now:...} is not allowed"),
        ("- a\n", "holds a list"),
        ("", "harness.name is missing"),
        (BOMB, "expands to more than"),
        (ACME + "tracing: " + "{a: " * 200 + "1" + "}" * 200, "nested more than 32 deep"),
        (chain("${harness.env.A%d}"), "expands too far"),
        (chain("${oc.select:harness.env.A%d}"), "expands too far"),
    ],
    ids=range(13),
)
def test_refused_files(here, text, expected):
    here.write("conf/harness/acme.yaml", text)
    with pytest.raises(ConfigError) as refusal:
        api.variants("harness=acme")
    assert expected in str(refusal.value)


def test_files_as_people_save_them_give_one_id(here):
    overrides = [*tiny.set_up(here), "harness=acme", "tasks.path=list.txt", "tasks.folder=tasks", "experiment=mine"]
    files = {
        "conf/harness/acme.yaml": ACME + "install_script: install.sh\n",
        "conf/experiment/mine.yaml": "# @package _global_\nattempts: 2\n",
        "install.sh": "true\ntrue\n",
        "list.txt": "tiny/t00\ntiny/t02\n",
        **{name: (here.folder / name).read_text() for name in ("tasks/t00/task.toml", "tasks/t00/instruction.md")},
    }
    for name, text in files.items():
        here.write(name, text)
    clean = variant_id(*overrides)
    files["list.txt"] = "# mine\n\n TINY/T02  # second\nt00\ntiny/t00\n"
    files["conf/harness/acme.yaml"] = "# A comment\n\ninstall_script: install.sh\n" + ACME
    for name, text in files.items():
        (here.folder / name).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert variant_id(*overrides, "harness=ACME") == clean


@pytest.mark.parametrize("text", ["Café, v=2", "a b", "1.10", "${HOME}", "日本語", "true"])
def test_labels_and_paths_need_no_quoting(here, text):
    [variant] = api.variants(f"label={text}", f"out={text}")
    assert (variant.settings.label, variant.folder.parent) == (text, here.folder / text)
    assert variant.id == variant_id()


def test_the_experiment_is_the_published_protocol_and_the_command_line_beats_it(here):
    published = manifest("experiment=frontier-v1")
    assert (published.runtime.kind, published.provider.name, len(published.tasks)) == ("runta", "fireworks", 30)
    assert (published.runtime.cpus, published.runtime.memory_mib, published.runtime.disk_size_gib) == (4, 8192, 50)
    assert [published.runner_of(task) for task in published.tasks].count("pier") == 9
    changed = manifest("provider=together", "+experiment=frontier-v1", "runtime=docker", "tasks=frontier-v1-smoke")
    assert (changed.runtime.kind, changed.provider.name, len(changed.tasks)) == ("docker", "together", 2)
    assert changed.corpora == published.corpora


def test_a_list_file_can_name_benchmark_tasks(here):
    here.write("retry.txt", "terminal-bench/regex-log\n")
    [task] = manifest("tasks.path=retry.txt").tasks
    assert task in manifest("tasks=frontier-v1").tasks


def test_a_projects_files_win_over_the_built_in_ones(here):
    here.write("conf/provider/moonshot.yaml", (BUILT_IN / "provider/moonshot.yaml").read_text().replace(".ai", ".cn"))
    here.write("conf/config.yaml", "defaults:\n  - override provider: moonshot\nbudget: {usd: 3}\n")
    [variant] = api.variants()
    assert (variant.manifest.provider.host, variant.settings.budget.usd) == ("api.moonshot.cn", 3)


def test_overriding_the_base_url_moves_every_protocol(here):
    provider = manifest("provider=moonshot", "provider.base_url=http://127.0.0.1:9/v1").provider
    assert provider.messages_url == "http://127.0.0.1:9/anthropic/v1/messages"


def test_sweeps_use_hydras_grammar_and_leak_nothing_between_jobs(here):
    found = api.variants("harness=glob(my-*)", "replicate=range(1,3)", "provider=rehearsal,rehearsal")
    assert [(each.manifest.harness.name, each.manifest.replicate) for each in found] == [
        ("my-harness", 1),
        ("my-harness", 2),
        ("my-harness-strict", 1),
        ("my-harness-strict", 2),
    ]
    composer = Composer(here.folder)
    composer.compose(*composer.expand(["+harness.env.A=a"]))
    assert "A" not in composer.compose(())["harness"].get("env", {})


@pytest.mark.parametrize("words", [[], ["experiment=frontier-v1", "+tasks.limit=2"], ["tasks=alignment", "out=x"]])
def test_the_quick_composition_equals_hydras_own(here, words):
    composer = Composer(here.folder)
    ours = composer.compose(*composer.expand(words))
    with hydra.initialize_config_dir(str(BUILT_IN), version_base="1.3"):
        assert ours == OmegaConf.to_container(hydra.compose("base", words), resolve=True)


def test_price_overrides_are_noticed_however_they_are_given(here):
    assert not manifest().benchmark.prices_overridden
    assert manifest("benchmark.prices.models.k3.output=20").benchmark.prices_overridden
    rates = {"fresh_input": 1, "cache_write": 1, "cache_read": 0.1, "output": 2}
    here.write("pricing.json", json.dumps({"version": "mine", "models": {"k3": rates}}))
    benchmark = manifest("benchmark.prices=pricing.json").benchmark
    assert benchmark.prices_overridden
    assert benchmark.prices.rates_for("moonshot/kimi-k3").output == 2


def test_a_key_pasted_into_the_configuration_is_refused_unechoed(project):
    key = "sk-canary-0123456789"
    line = project.refusal("report", "provider=moonshot", f"harness.env.K={key}", env={"MOONSHOT_API_KEY": key})
    assert "MOONSHOT_API_KEY" in line
    assert key not in line


def test_one_experiment_of_a_sweep_leaves_no_mark_on_the_next(here):
    here.write("conf/config.yaml", "limits: {log_mb: 1}\n")
    here.write("conf/experiment/a.yaml", "limits: {processes: 99}\n")
    here.write("conf/experiment/b.yaml", "attempts: 2\n")
    assert [each.manifest.limits.processes for each in api.variants("experiment=a,b")] == [99, 1024]


def test_a_remembered_composition_follows_any_edit(project):
    words = tiny.set_up(project, 1)
    project.run("checkpoint", *words)
    assert list(project.folder.glob("runs/.state/composed/*"))
    path = project.folder / "conf/harness/tiny.yaml"
    before = path.stat()
    path.write_text(path.read_text().replace("1.0", "2.0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "version: '2.0'" in project.run("manifest", *words).stdout


def test_a_remembered_composition_follows_an_include_from_elsewhere_and_a_new_file(project):
    words = tiny.set_up(project, 1)
    project.write("conf/config.yaml", "defaults:\n  - ../shared/limits@limits\n")
    project.write("shared/limits.yaml", "processes: 500")
    project.run("checkpoint", *words)
    project.write("shared/limits.yaml", "processes: 600")
    assert project.json("manifest", *words)[0]["limits"]["processes"] == 600
    project.run("checkpoint", *words)
    project.write("conf/egress/provider-only.yaml", "hosts: [example.com]")
    assert project.json("manifest", *words)[0]["egress"]["hosts"] == ["example.com"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("1,2", ["1", "2"]),
        ("0.10, 1.0,1e3", ["0.10", "1.0", "1e3"]),
        ("true", ["true"]),
        ("range(2,7,2)", ["2", "4", "6"]),
        ("range(0,0.3,0.1)", ["0.0", "0.1", "0.2"]),
        ("Café au lait = 1", ["Café au lait = 1"]),
        ("'Be brief, please'", ["Be brief, please"]),
        ("'Be brief','Think, then act',3", ["Be brief", "Think, then act", "3"]),
        (r"one\, two", ["one, two"]),
        ("${harness.version}", ["1.0.0"]),
    ],
)
def test_variables_are_text_as_typed_and_sweep(here, value, expected):
    found = api.variants(f"harness.env.A={value}")
    assert [each.manifest.harness.env["A"] for each in found] == expected


@pytest.mark.parametrize(
    "name",
    [
        "config.yml",
        "Config.yaml",
        "harness/acme.yml",
        "egress/open.YAML",
        "tasks/a.yaml.txt",
        "providers/moonshot.yaml",
    ],
)
def test_a_near_miss_is_an_error_and_other_files_are_the_users(here, name):
    for own in ("models.yml", "harness/prompt.md", "harness/.acme.yaml.swp", "harness/a.yaml~", "experiments/x.yaml"):
        here.write(f"conf/{own}", "[")
    variant_id()
    with pytest.raises(ConfigError, match=r"rename it to conf/experiment/x\.yaml"):
        variant_id("experiment=x")
    here.write(f"conf/{name}", "")
    with pytest.raises(ConfigError, match=f"conf/{name} is not read"):
        variant_id()


def test_runta_beside_another_runtime_needs_no_jobs(here):
    assert [each.settings.jobs for each in api.variants("runtime=docker,runta")] == [1, 1]
    assert [each.settings.jobs for each in api.variants("runtime=docker,runta", "jobs=auto")] == [None, None]


def test_only_the_selected_tasks_must_be_sound_and_unknown_keys_are_named(here, capsys):
    words = tiny.set_up(here, 2)
    here.write("tasks/copy/task.toml", '[task]\nname = "tiny/t01"')
    here.write("tasks/broken/task.toml", "[")
    here.write("tasks/t00/task.toml", '[task]\nname = "tiny/t00"\n[agent]\ntimeout_secs = 1')
    assert [task.id for task in manifest(*words, "tasks.only=t00").tasks] == ["tiny/t00"]
    assert "tasks/t00/task.toml: agent.timeout_secs is not a key" in capsys.readouterr().err
    for only, problem in (("t0*", "are both tiny/t01"), ("broken", "cannot be read"), ("null", "cannot be read")):
        with pytest.raises(ConfigError, match=problem):
            manifest(*words, f"tasks.only={only}")


def test_baseten_takes_the_benchmarks_names_and_its_own(here):
    [variant] = api.variants("provider=baseten", "provider.model=glm-5.3,zai-org/GLM-5.3,baseten/zai-org/GLM-5.3")
    assert (variant.manifest.provider.wire_model, variant.manifest.provider.protocols) == ("zai-org/GLM-5.3", ("chat",))
    assert variant_id("provider.protocols=messages,responses,chat") == variant_id()

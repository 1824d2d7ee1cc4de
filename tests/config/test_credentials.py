"""No credential gets into a manifest, and no refusal shows one."""

import json
import time

import pytest

from fhbuild import api
from fhbuild.config.credentials import refuse_credentials
from fhbuild.errors import ConfigError

SECRET = "q7Zp2Lw9Xk4Rt8Vb3Nc6"


@pytest.fixture(autouse=True)
def here(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return project


def harness_with(project, **keys):
    project.write("conf/harness/acme.yaml", json.dumps({"name": "acme", "version": "1", "run": "acme", **keys}))
    return api.variants("harness=acme", "provider=moonshot")[0].manifest.harness


@pytest.mark.parametrize(
    "keys",
    [
        {"env": {"SEARCH": f"tvly-{SECRET}"}},
        {"env": {"ACME_TOKEN": SECRET}},
        {"env": {"Acme_Key": SECRET}},
        {"env": {"AWS_SECRET_ACCESS_KEY": f"a/{SECRET}+b"}},
        {"env": {"PGPASSWORD": f"my {SECRET[:6]}"}},
        {"env": {"DATABASE": f"postgres://me:{SECRET[:6]}@db/x"}},
        {"env": {"MCP": f"https://example.com/sse?api_key={SECRET}&v=1"}},
        {"env": {"SETTINGS": json.dumps({"apiKey": SECRET})}},
        {"env": {"PEM": f"-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}"}},
        {"env": {f"ghp_{SECRET}": "1"}},
        {"secrets": [f"ghp_{SECRET}"]},
        {"secrets": [f"NAME={SECRET}"]},
        {"install": f"pip install git+https://{SECRET}@example.com/x.git"},
        {"install": f"npm config set //example.com/:_authToken={SECRET}"},
        {"run": f"acme --api-key {SECRET}"},
        {"run": f"export ACME_SECRET='{SECRET}'; acme"},
        {"run": f'curl -H "Authorization: Bearer {SECRET}" example.com'},
        {"agent_options": {"api_key": SECRET}},
        {"repo": f"https://me:{SECRET}@example.com/r", "commit": "abcdef1"},
        {"toolchain": f"hf_{SECRET}"},
    ],
    ids=range(20),
)
def test_a_credential_in_any_value_is_refused_unechoed_with_the_fix(here, keys):
    with pytest.raises(ConfigError, match=r"harness\.secrets") as refusal:
        harness_with(here, **keys)
    assert SECRET[:6] not in str(refusal.value)


def test_overrides_scripts_and_exported_values_are_refused_unechoed(here, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "plain-words-of-a-key")
    here.write("install.sh", f"TOKEN={SECRET} make")
    for word in (
        f"verifier.env.JUDGE_API_KEY={SECRET}",
        f"harness.run=A_TOKEN={SECRET} acme",
        f"provider.base_url=https://me:{SECRET}@example.com/v1",
        "harness.install_script=install.sh",
        "harness.env.ANYTHING=plain-words-of-a-key",
    ):
        with pytest.raises(ConfigError, match="which would be stored") as refusal:
            api.variants(word)
        assert SECRET not in str(refusal.value) and "plain-words" not in str(refusal.value)


def test_ordinary_values_load(here):
    env = {
        "MAX_TOKENS": "4096",
        "MAX_OUTPUT_TOKEN": "100000000",
        "API_KEY": "$FH_API_KEY",
        "OPENAI_API_KEY": "sk-no-key-required",
        "LOCAL_API_KEY": "EMPTY",
        "EOS_TOKEN": "endoftext",
        "TOKENIZER": "o200k_base",
        "SORT_KEY": "created_at",
        "PROMPT_CACHE_KEY": SECRET,
        "AUTH": "disabled",
        "API_KEY_ENV": "ACME_API_KEY",
        "GOOGLE_APPLICATION_CREDENTIALS": "/run/google.json",
        "MODEL": "task-specific-sk-learn-20260101",
        "PROMPT": "The secret: nevertheless try again. Your token budget is 20000.",
    }
    install = "pip install git+https://x-access-token:$GH@example.com/x@9f2c1ab9f2c1ab9f2c1ab ssh://git@example.com/y"
    run = 'acme --api-key "$FH_API_KEY" --max-tokens 100000 --auth none -c env_key=FH_API_KEY'
    assert harness_with(here, env=env, install=install, run=run).env == env


def test_secrets_are_names_in_any_order_and_never_the_guarded_keys(here, monkeypatch):
    assert harness_with(here, secrets=["B", "A", "B"]).secrets == ("A", "B")
    assert harness_with(here, secrets="A").secrets == ("A",)
    monkeypatch.setenv("MOONSHOT_API_KEY", f"{SECRET}\r")
    monkeypatch.setenv("RUNTA_TOKEN", SECRET[::-1])
    monkeypatch.setenv("HEADER", f"Bearer {SECRET}")
    monkeypatch.setenv("COPY", SECRET[::-1])
    for key in ("harness", "verifier"):
        for name in ("MOONSHOT_API_KEY", "RUNTA_TOKEN", "HEADER", "COPY"):
            with pytest.raises(ConfigError, match=f"{key}.secrets names {name}") as refusal:
                api.variants("provider=moonshot", f"{key}.secrets=OTHER,{name}")
            assert SECRET not in str(refusal.value)


@pytest.mark.long
def test_an_install_gets_the_secrets_and_may_not_keep_them(here):
    words = ["harness.secrets=ACME_TOKEN", "checkpoint"]
    here.run(*words, """harness.install='echo $ACME_TOKEN; test -n "$ACME_TOKEN"'""", env={"ACME_TOKEN": SECRET})
    assert "src/kept" in here.refusal(*words, "harness.install='echo $ACME_TOKEN >kept'", env={"ACME_TOKEN": SECRET})
    assert not any(SECRET in log.read_text() for log in here.folder.glob("runs/.state/logs/*"))


def test_the_search_takes_time_in_proportion():
    started = time.process_time()
    for piece in ("a", "sk-", "a://b:", "x_key", "token= ", "eyJ"):
        refuse_credentials({"A_KEY": piece * (2**16 // len(piece))})
    assert time.process_time() - started < 5

"""The `init` target: a harness file, the example agent and a task, in the working directory."""

import itertools
import json
import os
from pathlib import Path

from fhbuild.build.session import Invocation
from fhbuild.config.files import BUILT_IN, BUNDLED
from fhbuild.errors import ConfigError
from fhbuild.records.manifest import HARNESS_NAME
from fhbuild.store.files import write_atomically

_HARNESS = """\
# `run` is a bash command, run in each task's working directory. It finds the instruction in the file $FH_INSTRUCTION,
# and calls $FH_MODEL at $FH_BASE_URL with the key $FH_API_KEY.
name: "{name}"
version: "0.1.0"
source: {source} # Its content is in the run's id, so an edit is a new run.
toolchain: {{python: "3"}}
# install: pip install -r requirements.txt
run: '"$FH_PYTHON" "$FH_SOURCE/agent.py"'
"""
_CONFIG = """\
# This project's defaults. The command line beats them.
defaults:
  - override harness: "{name}"
budget:
  usd: 10
"""
_DODO = '''\
"""`doit TARGET [overrides]` does what `fhbuild TARGET [overrides]` does."""

from fhbuild.build.cli import dodo

globals().update(dodo())
'''
_NEXT = """
Next:
  fhbuild report harness={name}  # ten starter tasks, rehearsed: no key, no model
  fhbuild check tasks.path=tasks  # prove your own tasks
  fhbuild report harness={name} tasks.path=tasks provider=moonshot  # needs MOONSHOT_API_KEY"""


def init(invocation: Invocation) -> None:
    """Writes what is missing, and never changes a file that is there."""
    given = {key: value for key, _, value in (word.partition("=") for word in invocation.overrides)}
    name = given.get("harness") or given.get("harness.name") or "mine"
    if not HARNESS_NAME.fullmatch(name) or (BUILT_IN / "harness" / f"{name}.yaml").exists():
        raise ConfigError(f"harness={name} is not a free name; use letters, digits and -_.+, and no preset's name")
    files = _files(name)
    written = [path for path in files if not os.path.lexists(path)]
    for path in written:
        write_atomically(Path(path), files[path])
        if path.endswith(".sh"):
            os.chmod(path, 0o755)
    kept = [path for path in files if path not in written]
    if given.get("format") == "json":
        print(json.dumps({"harness": name, "written": written, "kept": kept}))
    else:
        print(*(f"{'wrote' if path in written else 'kept '} {path}" for path in files), sep="\n")
        print(_NEXT.format(name=name))


def _files(name: str) -> dict[str, str]:
    """The new files by path. An `agent` folder that is there is the user's, and the example goes beside it."""
    files, harness = {}, f"conf/harness/{name}.yaml"
    folders = itertools.chain(["agent"], (f"agent-{number}" for number in itertools.count(2)))
    source = next(itertools.filterfalse(os.path.lexists, folders))
    if not os.path.lexists(harness):
        files[f"{source}/agent.py"] = (BUNDLED / "my-harness/agent.py").read_text(encoding="utf-8")
    files[harness] = _HARNESS.format(name=name, source=source)
    example = BUNDLED / "starter/fix-median"
    for part in ("task.toml", "instruction.md", "environment/median.py", "solution/solve.sh", "tests/test.sh"):
        files[f"tasks/fix-median/{part}"] = (example / part).read_text(encoding="utf-8").replace("starter/", "local/")
    return files | {"conf/config.yaml": _CONFIG.format(name=name), "dodo.py": _DODO}

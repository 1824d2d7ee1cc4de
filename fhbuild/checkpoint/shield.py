"""Keeps a task's PYTHONPATH and the like from the harness's interpreters, but not from the commands that they start.

The harness's command first notes each such variable of the task's as FH_TASK_<name>. Each interpreter's place is taken
by a script that hides the variables that still have the noted value, so what the harness sets for itself counts.
"""

import re
from collections.abc import Collection
from pathlib import Path

from fhbuild.checkpoint.toolchain import PREFIX, SHIELD, within

_PYTHON_NAME = re.compile(r"python[\d.]*")

# `-p` keeps bash from reading the task's BASH_ENV. `-a` makes this script sys.executable, so children come through it.
_PYTHON = f"""#!/bin/bash -p
tasks=() own=
for name in ${{!PYTHON@}}; do
    noted=FH_TASK_$name
    if [[ ${{!noted+set}} && ${{!name}} = "${{!noted}}" ]]; then tasks+=($name)
    elif [[ $name != PYTHON_* ]]; then own=yes
    fi
done
[[ $tasks ]] || exec -a "$0" {PREFIX}/python/libexec/python -s "$@"
[[ $own ]] || exec -a "$0" {PREFIX}/python/libexec/python -s -E "$@"
export FH_HIDDEN=${{tasks[*]}}
unset "${{tasks[@]}}"
export PYTHONPATH={PREFIX}/{SHIELD}${{PYTHONPATH:+:$PYTHONPATH}}
exec -a "$0" {PREFIX}/python/libexec/python -s "$@"
"""
_PYTHON_RESTORES = """import os, sys

here, _, own = os.environ.pop("PYTHONPATH").partition(":")
sys.path.remove(here)
if own:
    os.environ["PYTHONPATH"] = own
for name in os.environ.pop("FH_HIDDEN").split():
    os.environ[name] = os.environ["FH_TASK_" + name]
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize  # The harness's own, which this one stood in front of.
except ImportError:
    sys.modules["sitecustomize"] = this
"""
_NODE = f"""#!/bin/bash -p
tasks=()
for name in NODE_OPTIONS NODE_PATH; do
    noted=FH_TASK_$name
    [[ ${{!noted+set}} && ${{!name}} = "${{!noted}}" ]] && tasks+=($name)
done
[[ $tasks ]] || exec -a "$0" {PREFIX}/node/libexec/node "$@"
export FH_HIDDEN=${{tasks[*]}}
unset "${{tasks[@]}}"
exec -a "$0" {PREFIX}/node/libexec/node --require {PREFIX}/{SHIELD}/restore.cjs "$@"
"""
_NODE_RESTORES = """for (const name of process.env.FH_HIDDEN?.split(" ") ?? []) {
  process.env[name] = process.env["FH_TASK_" + name];
}
delete process.env.FH_HIDDEN;
"""


def note_command(own: Collection[str]) -> str:
    """For bash, before the harness's command. `own` are the variables that the harness's configuration sets."""
    skipped = "|".join(["PYTHON_*", *sorted(name for name in own if name.startswith(("PYTHON", "NODE_")))])
    return (
        "for FH_NAME in ${!PYTHON@} ${NODE_OPTIONS+NODE_OPTIONS} ${NODE_PATH+NODE_PATH}; do "
        f'case $FH_NAME in {skipped}) ;; *) export "FH_TASK_$FH_NAME=${{!FH_NAME}}";; esac; done; unset FH_NAME'
    )


def install(prefix: Path) -> None:
    """Safe to repeat, and to run on a prefix that trials are using."""
    pythons = [path for path in prefix.glob("python/bin/python*") if _PYTHON_NAME.fullmatch(path.name)]
    _stand_in(prefix, "python/bin/python3", "python/libexec/python", pythons, _PYTHON)
    _stand_in(prefix, "node/bin/node", "node/libexec/node", [prefix / "node/bin/node"], _NODE)
    if (prefix / SHIELD).is_symlink():
        (prefix / SHIELD).unlink()
    (prefix / SHIELD).mkdir(exist_ok=True)
    (prefix / SHIELD).chmod(0o755)
    _write(prefix / SHIELD / "restore.cjs", _NODE_RESTORES)
    _write(prefix / SHIELD / "sitecustomize.py", _PYTHON_RESTORES)


def _stand_in(prefix: Path, name: str, moved: str, paths: list[Path], script: str) -> None:
    """The program moves to a folder of the same depth, since it finds its libraries from where it is."""
    real, folder = prefix / moved, name.rpartition("/")[0]
    # An install can leave links, and one must never lead these writes out of the prefix.
    places = (folder, moved.rpartition("/")[0])
    if any(within(prefix, place) != prefix / place for place in places) or not (prefix / folder).is_dir():
        return
    if not (real.is_symlink() or real.exists()):
        real.parent.mkdir(exist_ok=True)
        real.parent.chmod(0o755)
        if program := within(prefix, name):
            real.hardlink_to(program)
        else:
            _borrow((prefix / name).resolve(), real)
    for path in paths:
        _write(path, script)


def _borrow(program: Path, link: Path) -> None:
    """A Python of the host's that is started under another name finds its library by pyvenv.cfg."""
    settings = link.parent.with_name("pyvenv.cfg")
    if not settings.exists():
        _write(settings, f"home = {program.parent}\ninclude-system-site-packages = true\n")
    link.symlink_to(program)


def _write(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.part")
    partial.unlink(missing_ok=True)
    partial.write_text(text)
    partial.chmod(0o755)
    partial.replace(path)

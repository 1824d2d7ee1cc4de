"""What every target has in common: its help, its exit status, and where its output goes."""

import os
from pkgutil import resolve_name

import pytest

from fhbuild.build.targets import TARGETS
from tests import tiny


def test_help_groups_the_targets_and_gives_each_its_own_keys_and_an_example(project):
    listing = project.run("help").stdout
    assert all(f"\n  {name} " in listing for name in TARGETS)
    assert listing.index("\nRun\n") < listing.index("  report ") < listing.index("\nJudge\n")
    own = project.run("compare", "--help").stdout
    assert "control=" in own and "base=" not in own and "example: fhbuild compare " in own


def test_every_target_names_code_that_exists():
    assert all(callable(resolve_name(target.code)) for target in TARGETS.values() if target.code)


@pytest.mark.parametrize("program", ["fhbuild", "doit"])
@pytest.mark.parametrize("target", ["report", "check", "plan", "status", "manifest", "prune", "review"])
@pytest.mark.long
def test_a_refused_configuration_exits_3(project, target, program):
    result = project.run(target, "jobs=0", program=program, check=False)
    assert (result.returncode, len(result.stderr.splitlines())) == (3, 1)


def test_a_refusal_that_comes_after_the_start_exits_3_too(project):
    result = project.run("report", *tiny.set_up(project, 1), "provider=moonshot", check=False)
    assert (result.returncode, result.stderr.count("MOONSHOT_API_KEY is not set")) == (3, 1)


@pytest.mark.parametrize(("program", "target"), [("fhbuild", "manifest"), ("fhbuild", "help"), ("doit", "report")])
def test_a_closed_pipe_is_no_error_and_stops_no_work(project, program, target):
    words = tiny.set_up(project, 2)
    reader, writer = os.pipe()
    os.close(reader)
    with project.start(target, *words, program=program, stdout=writer) as process:
        os.close(writer)
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert len(tiny.tries(project)) == (2 if target == "report" else 0)

"""Task folders as people save and share them."""

from fhbuild.store.content import task_parts
from tests import tiny

CHECKED = "#!/bin/bash\n/tests/check && bash /tests/more.sh; echo $(($? == 0)) > /logs/verifier/reward.txt\n"


def test_helper_scripts_saved_on_windows_work_and_data_is_left_alone(project):
    words = tiny.set_up(project, 1, "grep -q $(printf '\\r') /app/broken.sh && touch /app/done")
    files = {
        "tests/test.sh": CHECKED,
        "tests/check": "\ufeff#!/bin/sh\r\ntest -e /app/done\r\n",
        "tests/more.sh": "test $(wc -c </tests/near/expected.csv) = 3\r\n",
        "tests/data/expected.csv": "a\r\n",
        "environment/broken.sh": "true\r\n",
    }
    for name, text in files.items():
        project.write(f"tasks/t00/{name}", text).chmod(0o755)
    (project.folder / "tasks/t00/tests/near").symlink_to("data")
    (project.folder / "tasks/t00/environment/shell").symlink_to("/bin/sh")
    (project.folder / "tasks/t00/instruction.md").rename(project.folder / "shared.md")
    (project.folder / "tasks/t00/instruction.md").symlink_to("../../shared.md")
    project.run("normalize", *words)
    assert project.candidate()["successful"] == 1


def test_a_link_that_would_dangle_in_a_sandbox_is_refused(project):
    words = tiny.set_up(project, 1)
    shared = project.write("shared/check.sh", "true")
    for target in ("../../../shared/check.sh", shared, "../solution/solve.sh"):
        link = project.folder / "tasks/t00/tests/check.sh"
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        assert "check.sh is a link to" in project.refusal("plan", *words)


def test_an_edit_counts_for_the_side_that_it_reaches(project):
    tiny.write_task(project, "a")
    folder = project.folder / "tasks/a"
    edits = [
        ("README.md", "", (False, False)),
        ("solution/solve.sh", "true", (False, False)),
        ("task.toml", "[metadata]\nauthor = 'me'\n", (False, False)),
        ("tests/more.py", "", (False, True)),
        ("task.toml", "[verifier]\ntimeout_sec = 5\n", (False, True)),
        ("task.toml", "[agent]\ntimeout_sec = 5\n", (True, False)),
        ("environment/README.md", "", (True, False)),
        ("instruction.md", "More.", (True, False)),
    ]
    for name, text, expected in edits:
        before = task_parts(folder, plays_solution=False)
        with (folder / name).open("a") as file:
            file.write(text)
        assert tuple(map(str.__ne__, before, task_parts(folder, plays_solution=False), strict=True)) == expected, name
    assert task_parts(folder, plays_solution=True)[0] != task_parts(folder, plays_solution=False)[0]

def test_a_new_project_runs_as_it_is_and_a_second_init_changes_nothing(project):
    own = project.write("agent/agent.py", "the user's own")
    project.run("init", "harness=acme")
    project.run("normalize", "tasks.path=tasks", program="doit")
    candidate = project.candidate()
    assert [(cell["id"], cell["status"]) for cell in candidate["task_details"] if cell["status"] != "missing"] == [
        ("local/fix-median", "success")
    ]
    assert project.variants()[0].name.startswith("acme-")

    edited = project.write("agent-2/agent.py", "edited")
    [again] = project.json("init", "harness=acme")
    assert (again["written"], own.read_text(), edited.read_text()) == ([], "the user's own", "edited")
    assert "not a free name" in project.refusal("init", "harness=../pi")

# No key and no model: plays each task's reference solution through the harness's own tools.
name: rehearsal
model: kimi-k3

defaults:
  - override /harness: stored
  - override /provider: moonshot
provider: {base_url: "http://127.0.0.1:41461/v1"}
tasks: {path: tasks}
attempts: 2

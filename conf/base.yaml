# The order in which everything is composed. A project's own conf/config.yaml replaces `config`.
defaults:
  - _self_
  - harness: my-harness
  - provider: rehearsal
  - benchmark: frontier-v1
  - tasks: null # the benchmark's default_tasks
  - runtime: local
  - topology: container-cli
  - egress: provider-only
  - config
  - experiment: null

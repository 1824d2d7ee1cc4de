# @package _global_
# The published protocol.
defaults:
  - override /runtime: runta
  - override /provider: fireworks
  - override /tasks: frontier-v1
  - override /egress: benchmark

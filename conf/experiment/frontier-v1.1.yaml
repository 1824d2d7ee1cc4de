# @package _global_
# The published protocol of v1.1, on its cheapest model. provider.model=a,b sweeps others.
defaults:
  - override /benchmark: frontier-v1.1
  - override /tasks: frontier-v1.1
  - override /runtime: runta
  - override /provider: baseten
  - override /egress: open # Each task keeps its own network policy.
provider:
  model: deepseek-v4.1-flash-1017
  any_model: true
  reasoning_effort: max
  max_output_tokens: 131072
runtime:
  harbor_version: 0.24.0
  disk_size_gib: 32
  warmup: null

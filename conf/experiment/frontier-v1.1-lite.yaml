# @package _global_
# The protocol of v1.1 on Arena's 25 tasks.
defaults:
  - frontier-v1.1
  - _self_
  - override /benchmark: frontier-v1.1-lite
  - override /tasks: frontier-v1.1-lite

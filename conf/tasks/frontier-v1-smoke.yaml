# One task for each runner.
defaults:
  - frontier-v1
  - _self_
ids:
  - terminal-bench/regex-log
  - datacurve/anko-typed-variable-bindings

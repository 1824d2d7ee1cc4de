# FrontierHarness Arena: 25 of v1.1's tasks, under its rules and prices.
defaults:
  - frontier-v1.1
  - _self_
  - override /tasks@tasks: frontier-v1.1-lite
name: frontier-v1.1-lite
title: FrontierHarness Arena (v1.1 Lite)
results: ${bundled:frontier-v1.1-lite.csv}
requires:
  dataset: frontier-harness-eval/frontier-harness-eval-lite@v1.0.0

# Task ids, rules and results are those of FrontierHarness Eval v1.1.
defaults:
  - /tasks@tasks: frontier-v1.1
  - _self_
name: frontier-v1.1
title: FrontierHarness Eval v1.1
url: https://frontierharness.org/
scoring: frontier-v1.1
attempts: 4
harbor_version: 0.24.0
results: ${bundled:frontier-v1.1.csv}
default_tasks:
  folder: ${bundled:starter}
requires:
  dataset: frontier-harness-eval/frontier-harness-eval@v1.1.0
  attempts: 4
  models: [deepseek-v4.1-flash-1017, glm-5.3-flash, muse-spark-open, kimi-k3, glm-5.3]
  provider_host: inference.baseten.co
  reasoning_effort: max
  max_output_tokens: 131072
  runtime: runta
  disk_size_gib: 32
# The benchmark publishes no price table. These are second-hand: Baseten's, as LiteLLM 1.116.0 lists them.
prices:
  version: baseten-by-litellm-1.116.0
  source: second-hand, from the price map of LiteLLM 1.116.0
  models:
    deepseek-v4.1-flash-1017: {fresh_input: 0.30, cache_write: 0.30, cache_read: 0.007, output: 1.20}
    glm-5.3-flash: {fresh_input: 0.15, cache_write: 0.15, cache_read: 0.03, output: 0.50}
    muse-spark-open: {fresh_input: 1.25, cache_write: 1.25, cache_read: 0.15, output: 4.25}
    kimi-k3: {fresh_input: 3.00, cache_write: 3.00, cache_read: 0.30, output: 15.00}
    glm-5.3: {fresh_input: 1.40, cache_write: 1.40, cache_read: 0.14, output: 4.40}

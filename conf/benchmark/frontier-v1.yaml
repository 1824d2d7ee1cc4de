# Task ids, prices and baselines are figures of FrontierHarness Eval v1.0.
defaults:
  - /tasks@tasks: frontier-v1
  - _self_
name: frontier-v1
title: FrontierHarness Eval
url: https://frontierharness.org/
model: Kimi K3
results: ${bundled:baselines.csv}
default_tasks:
  folder: ${bundled:starter}
prices:
  version: kimi-k3-2026-08-20
  source: https://www.kimi.com/zh-cn/resources/kimi-k3-pricing
  aliases: {k3: k3, kimi-k3: k3}
  models:
    k3: {fresh_input: 3.00, cache_write: 3.00, cache_read: 0.30, output: 15.00}

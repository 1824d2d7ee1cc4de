# FrontierHarness Arena: 25 of v1.1's Terminal-Bench 2.1 tasks, fetched at checkpoint time.
corpora:
  - suite: terminal-bench
    dataset: frontier-harness-eval/frontier-harness-eval-lite@v1.0.0
ids:
  - terminal-bench/caffe-cifar-10
  - terminal-bench/chess-best-move
  - terminal-bench/code-from-image
  - terminal-bench/constraints-scheduling
  - terminal-bench/dna-insert
  - terminal-bench/fix-code-vulnerability
  - terminal-bench/fix-git
  - terminal-bench/hf-model-inference
  - terminal-bench/kv-store-grpc
  - terminal-bench/large-scale-text-editing
  - terminal-bench/log-summary-date-ranges
  - terminal-bench/model-extraction-relu-logits
  - terminal-bench/nginx-request-logging
  - terminal-bench/polyglot-c-py
  - terminal-bench/portfolio-optimization
  - terminal-bench/prove-plus-comm
  - terminal-bench/pypi-server
  - terminal-bench/pytorch-model-cli
  - terminal-bench/rstan-to-pystan
  - terminal-bench/sparql-university
  - terminal-bench/sqlite-db-truncate
  - terminal-bench/sqlite-with-gcov
  - terminal-bench/tune-mjcf
  - terminal-bench/video-processing
  - terminal-bench/vulnerable-secret

# FrontierHarness v1.0: 21 tasks of Terminal-Bench and 9 of Datacurve's DeepSWE, fetched at checkpoint time.
corpora:
  - suite: terminal-bench
    dataset: terminal-bench@2.0
  - suite: datacurve
    repo: https://github.com/datacurve-ai/deep-swe
    commit: "435ee89ec2f2e2289f33b0da4f992f0b7b7266b9"
    folder: tasks
    runner: pier
ids:
  - datacurve/anko-typed-variable-bindings
  - datacurve/arktype-json-schema-refs-dependencies
  - datacurve/expr-try-catch-errors
  - datacurve/fastapi-deprecation-response-headers
  - datacurve/httpx-multipart-response-parsing
  - datacurve/katex-multicolumn-array-spans
  - datacurve/meriyah-explicit-resource-declarations
  - datacurve/python-statemachine-state-data-scoping
  - datacurve/scc-bounded-memory-spilling
  - terminal-bench/build-cython-ext
  - terminal-bench/chess-best-move
  - terminal-bench/code-from-image
  - terminal-bench/constraints-scheduling
  - terminal-bench/db-wal-recovery
  - terminal-bench/dna-insert
  - terminal-bench/extract-elf
  - terminal-bench/gcode-to-text
  - terminal-bench/git-leak-recovery
  - terminal-bench/kv-store-grpc
  - terminal-bench/largest-eigenval
  - terminal-bench/log-summary-date-ranges
  - terminal-bench/merge-diff-arc-agi-task
  - terminal-bench/modernize-scientific-stack
  - terminal-bench/multi-source-data-merger
  - terminal-bench/openssl-selfsigned-cert
  - terminal-bench/polyglot-c-py
  - terminal-bench/regex-log
  - terminal-bench/sanitize-git-repo
  - terminal-bench/sqlite-db-truncate
  - terminal-bench/vulnerable-secret

kind: runta
cpus: 4
memory_mib: 8192
disk_size_gib: 50
warmup:
  suite: warmup
  dataset: terminal-bench-sample@2.0

kind: runta
cpus: 4
memory_mib: 8192
disk_size_gib: 50

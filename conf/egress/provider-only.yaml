mode: allowlist
hosts: []

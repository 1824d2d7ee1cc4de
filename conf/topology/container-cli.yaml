kind: container-cli

kind: docker

"""Images for the built-in runner, with no daemon. buildah pulls and builds them, and a trial mounts their layers."""

# A service that outlives the trial. `reset` runs before each one, outside the sandbox.
kind: external-service
reset: ???
version: ???
resources: ???

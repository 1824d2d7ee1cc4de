# A service beside the harness's command, started fresh for each trial.
kind: runtime-service
start: ???
health_check: ???

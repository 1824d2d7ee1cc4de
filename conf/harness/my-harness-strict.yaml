# The same agent under a stricter policy: http_request is denied, and the first tool error ends the run.
name: my-harness-strict
version: "1.0.0"
source: ${bundled:my-harness}
toolchain: {python: "3"}
run: '"$FH_PYTHON" "$FH_SOURCE/agent.py"'
permission_tier: deny_by_default_strict
tools_available: [{name: shell}, {name: read}, {name: write}]
state_recovery: {max_retries: 5, max_iterations: 100, on_error: stop}
tracing: {exporter: none, sample_rate: 0.0}

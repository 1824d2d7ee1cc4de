# The bundled example agent. To make it your own, copy its folder and point `source` at the copy.
name: my-harness
version: "1.0.0"
source: ${bundled:my-harness}
toolchain: {python: "3"}
run: '"$FH_PYTHON" "$FH_SOURCE/agent.py"'
permission_tier: permissive_with_net
tools_available: [{name: shell}, {name: read}, {name: write}, {name: http_request}]
state_recovery: {max_retries: 5, max_iterations: 100, on_error: continue}
tracing: {exporter: none, sample_rate: 0.0}

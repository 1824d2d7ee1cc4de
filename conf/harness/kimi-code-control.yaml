# The published Kimi Code configuration. Pier has no such agent, so this is a command, which runs under both runners.
# It has no vision, as the published runs probably had none.
name: kimi-code-control
version: "0.37.2"
published: kimi-code
toolchain: {node: "24"}
install: npm install --global @moonshot-ai/kimi-code@${harness.version}
env:
  KIMI_MODEL_BASE_URL: $FH_BASE_URL
  KIMI_MODEL_API_KEY: $FH_API_KEY
  KIMI_MODEL_NAME: $FH_MODEL
  KIMI_MODEL_CAPABILITIES: thinking # Without it, Kimi Code asks for thinking to be off.
  KIMI_MODEL_MAX_CONTEXT_SIZE: "262144"
  KIMI_DISABLE_TELEMETRY: "true"
  KIMI_CODE_NO_AUTO_UPDATE: "true"
run: kimi --output-format stream-json --prompt="$(cat "$FH_INSTRUCTION")"

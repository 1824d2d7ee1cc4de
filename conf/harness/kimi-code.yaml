name: kimi-code
version: "2.11.1"
toolchain: {node: "26"}
install: npm install --global @moonshot-ai/kimi-code@${harness.version}
# The window, capabilities and effort are those of Harbor's example for Kimi K3.
env:
  KIMI_MODEL_BASE_URL: $FH_BASE_URL
  KIMI_MODEL_API_KEY: $FH_API_KEY
  KIMI_MODEL_NAME: $FH_MODEL
  KIMI_MODEL_CAPABILITIES: image_in,thinking
  KIMI_MODEL_MAX_CONTEXT_SIZE: "1048576"
  KIMI_MODEL_THINKING_EFFORT: max
  KIMI_DISABLE_TELEMETRY: "true"
  KIMI_CODE_NO_AUTO_UPDATE: "true"
run: kimi --output-format stream-json --prompt --stdin < "$FH_INSTRUCTION"

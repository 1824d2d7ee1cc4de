name: claude-code
version: "2.1.358"
toolchain: {node: "26"}
install: npm install --global @anthropic-ai/claude-code@${harness.version}
env:
  ANTHROPIC_BASE_URL: $FH_MESSAGES_BASE_URL
  ANTHROPIC_AUTH_TOKEN: $FH_API_KEY
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  IS_SANDBOX: "1" # Lets root bypass permissions, as under Harbor.
  # Sub-agents ask for a model by its tier.
  ANTHROPIC_DEFAULT_HAIKU_MODEL: $FH_MODEL
  ANTHROPIC_DEFAULT_SONNET_MODEL: $FH_MODEL
  ANTHROPIC_DEFAULT_OPUS_MODEL: $FH_MODEL
# Web search would run at the provider, past the egress policy. WebFetch would first ask Anthropic about each host.
run: >-
  claude --print --model "$FH_MODEL" --output-format stream-json --verbose
  --permission-mode bypassPermissions --settings '{"skipWebFetchPreflight": true}'
  --disallowedTools WebSearch < "$FH_INSTRUCTION"

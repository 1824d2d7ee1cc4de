# The published Pi configuration. Pier has no Pi agent, so this is a command, which runs under both runners.
# It has a bare entry for the model, with no vision, as the published runs probably had.
name: pi-control
version: "0.84.2"
published: pi-responses
toolchain: {node: "24"}
install: npm install --global @earendil-works/pi-coding-agent@${harness.version}
env: {PI_API: openai-responses}
run: |
  mkdir -p ~/.pi/agent
  cat > ~/.pi/agent/models.json <<END
  {"providers": {"fh": {"baseUrl": "$FH_BASE_URL", "apiKey": "$FH_API_KEY", "api": "$PI_API",
    "models": [{"id": "$FH_MODEL"}]}}}
  END
  pi --provider fh --model "$FH_MODEL" --mode json --print < "$FH_INSTRUCTION"

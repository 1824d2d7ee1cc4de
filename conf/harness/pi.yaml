name: pi
version: "1.11.0"
toolchain: {node: "24"}
install: npm install --global @earendil-works/pi-coding-agent@${harness.version}
env: {PI_API: openai-completions} # or openai-responses
run: |
  mkdir -p ~/.pi/agent
  cat > ~/.pi/agent/models.json <<END
  {"providers": {"fh": {"baseUrl": "$FH_BASE_URL", "apiKey": "$FH_API_KEY", "api": "$PI_API",
    "models": [{"id": "$FH_MODEL"}]}}}
  END
  pi --provider fh --model "$FH_MODEL" --mode json --print < "$FH_INSTRUCTION"

name: opencode
version: "1.19.5"
toolchain: {node: "24"}
install: npm install --global opencode-ai@${harness.version}
env: {OPENCODE_DISABLE_MODELS_FETCH: "1", OPENCODE_DISABLE_AUTOUPDATE: "1"}
# A given title saves a call that would only write one.
run: |
  mkdir -p ~/.config/opencode
  cat > ~/.config/opencode/opencode.json <<END
  {"permission": "allow", "provider": {"fh": {"npm": "@ai-sdk/openai-compatible",
    "options": {"baseURL": "$FH_BASE_URL", "apiKey": "$FH_API_KEY"}, "models": {"$FH_MODEL": {}}}}}
  END
  opencode run --format json --model "fh/$FH_MODEL" --title task < "$FH_INSTRUCTION"

name: opencode
version: "1.19.5"
toolchain: {node: "26"}
# It lists only the models of the providers that have a key.
install: |
  npm install --global opencode-ai@${harness.version}
  FIREWORKS_API_KEY=x MOONSHOT_API_KEY=x BASETEN_API_KEY=x TOGETHER_API_KEY=x OPENROUTER_API_KEY=x \
    OPENCODE_DISABLE_MODELS_FETCH=1 opencode models > "$FH_PREFIX/models.txt"
env: {OPENCODE_DISABLE_MODELS_FETCH: "1", OPENCODE_DISABLE_AUTOUPDATE: "1"}
# The model is described by OpenCode's own catalogue, where that has it: its window, output cap, reasoning and images.
# A given title saves a call that would only write one.
run: |
  provider=fh
  settings='"npm": "@ai-sdk/openai-compatible",
    "models": {"'$FH_MODEL'": {"attachment": true, "modalities": {"input": ["text", "image"], "output": ["text"]}}},'
  for name in "$FH_PROVIDER" "$FH_PROVIDER"{ai,-ai} moonshotai fireworks-ai baseten; do
    if grep -qFx "$name/$FH_MODEL" "$FH_PREFIX/models.txt"; then provider=$name settings=; break; fi
  done
  mkdir -p ~/.config/opencode
  cat > ~/.config/opencode/opencode.json <<END
  {"permission": "allow", "small_model": "$provider/$FH_MODEL",
    "provider": {"$provider": {$settings "options": {"baseURL": "$FH_BASE_URL", "apiKey": "$FH_API_KEY"}}}}
  END
  opencode run --format json --model "$provider/$FH_MODEL" --title task < "$FH_INSTRUCTION"

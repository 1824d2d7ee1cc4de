name: codex
version: "0.177.4"
toolchain: {node: "24"} # It only starts a native program, and an edit would have every stored trial paid for again.
install: npm install --global @openai/codex@${harness.version}
# Web search would run at the provider, past the egress policy.
run: >-
  codex exec --json --skip-git-repo-check --sandbox danger-full-access --model "$FH_MODEL"
  -c model_provider=fh -c model_providers.fh.name=fh -c model_providers.fh.base_url="$FH_BASE_URL"
  -c model_providers.fh.env_key=FH_API_KEY -c model_providers.fh.wire_api=responses
  -c approval_policy=never -c web_search=disabled -c analytics.enabled=false -c features.plugins=false
  -c model_context_window=1048576 - < "$FH_INSTRUCTION"

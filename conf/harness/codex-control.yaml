# The published Codex configuration, as Harbor's and Pier's own agent.
name: codex-control
version: "0.148.0"
published: codex
toolchain: {node: "24"}
# The runners present the gateway as OpenAI itself, of which Codex asks for WebSockets and remote compaction. They share
# no option that says otherwise, so the command does. Web search would run at the provider.
install: |
  npm install --global @openai/codex@${harness.version}
  cat > "$FH_PREFIX/bin/codex" <<'END'
  #!/bin/sh
  if [ "$1" = exec ]; then
    shift
    set -- exec -c model_provider=fh -c model_providers.fh.name=fh -c model_providers.fh.base_url="$FH_BASE_URL" \
      -c model_providers.fh.env_key=OPENAI_API_KEY -c model_providers.fh.wire_api=responses -c web_search=disabled "$@"
  fi
  exec /opt/fh/node/bin/node /opt/fh/node/bin/codex "$@"
  END
  chmod +x "$FH_PREFIX/bin/codex"
agent: codex

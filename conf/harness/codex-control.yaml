# The published Codex configuration, as Harbor's and Pier's own agent.
name: codex-control
version: "0.148.0"
published: codex
toolchain: {node: "24"}
install: npm install --global @openai/codex@${harness.version}
agent: codex
# Web search would run at the provider. Harbor takes the first option, Pier the second.
agent_options: {web_search: disabled, config_toml: 'web_search = "disabled"'}

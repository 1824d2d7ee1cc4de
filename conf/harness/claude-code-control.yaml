# The published Claude Code configuration, as Harbor's and Pier's own agent.
name: claude-code-control
version: "2.1.237"
published: claude-code
toolchain: {node: "24"}
install: npm install --global @anthropic-ai/claude-code@${harness.version}
agent: claude-code
agent_options: {disallowed_tools: WebSearch} # It would run at the provider.

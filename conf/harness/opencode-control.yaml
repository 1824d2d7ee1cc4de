# The published OpenCode configuration, as Harbor's and Pier's own agent.
name: opencode-control
version: "1.18.19"
published: opencode
toolchain: {node: "24"}
install: npm install --global opencode-ai@${harness.version}
agent: opencode

# The published OpenCode configuration, as Harbor's and Pier's own agent.
name: opencode-control
version: "1.18.19"
published: opencode
agent: opencode

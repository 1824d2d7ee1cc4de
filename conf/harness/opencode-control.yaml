# The published OpenCode configuration, as Harbor's and Pier's own agent.
name: opencode-control
version: "1.18.19"
published: opencode
toolchain: {node: "24"}
install: npm install --global opencode-ai@${harness.version}
agent: opencode
# The runners give it a bare entry for the model. The published runs had vision; the limits are OpenCode's for Kimi K3.
# A title would be asked of one of OpenAI's models.
env:
  OPENCODE_CONFIG_CONTENT: >-
    {"agent": {"title": {"disable": true}}, "provider": {"openai": {"models": {"$FH_MODEL": {"attachment": true,
    "modalities": {"input": ["text", "image"], "output": ["text"]}, "limit": {"context": 1048576, "output": 131072}}}}}}

# The published Pi configuration. Pier has no Pi agent, so this is the preset, which runs under both runners.
defaults: [pi, _self_]
name: pi-control
version: "0.84.2"
published: pi-responses
env: {PI_API: openai-responses}

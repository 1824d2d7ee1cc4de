# The published Kimi Code configuration. Pier has no such agent, so this is the preset, which runs under both runners.
defaults: [kimi-code, _self_]
name: kimi-code-control
version: "0.37.2"
published: kimi-code

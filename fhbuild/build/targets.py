"""The names that users type."""

BUILDS = {
    "checkpoint": "Install the harness once, and freeze it.",
    "preflight": "Prove tool calls, metering, egress and the verifier's downloads on a probe.",
    "trials": "Run the trials that have no valid result.",
    "normalize": "Score the evidence into candidate.json.",
    "report": "Write the chart, HTML and Markdown (the default).",
    "compare": "Compare with control=, task by task.",
    "export": "Write one checksummed archive to submit.",
    "pdf": "Print the report as PDF.",
}
"""Each brings the stages before it up to date."""

COMMANDS = {
    "manifest": "Print the resolved manifest and its variant_id.",
    "plan": "Say what would run, why, and at what cost.",
    "status": "Count trials and money, and list live runtimes.",
    "review": "Validate every config, and show what changed since base=.",
    "verify": "Recompute the archive given as evidence=.",
    "schema": "Print a JSON Schema for an editor.",
    "stop": "Abort the workspace's running trials, and keep their evidence.",
    "prune": "Remove finished runtimes and unused checkpoints. Never evidence.",
}
"""None starts a trial."""

TARGETS = BUILDS | COMMANDS

name: mini-swe-agent
version: "2.4.6"
toolchain: {python: "3"}
install: pip install mini-swe-agent==${harness.version} litellm==1.115.1
# Its own pricing fails on a model that it does not know, and its own limit would end a trial at $3.
env: {MSWEA_CONFIGURED: "true", MSWEA_COST_TRACKING: ignore_errors, LITELLM_LOCAL_MODEL_COST_MAP: "True"}
run: >-
  OPENAI_BASE_URL="$FH_BASE_URL" OPENAI_API_KEY="$FH_API_KEY"
  mini --model "openai/$FH_MODEL" --task="$(cat "$FH_INSTRUCTION")" --yolo --exit-immediately --cost-limit 0
  --output "$FH_LOGS/mini-swe-agent.trajectory.json"

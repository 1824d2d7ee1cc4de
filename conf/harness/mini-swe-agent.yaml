name: mini-swe-agent
version: "2.4.6"
toolchain: {python: "3"}
install: pip install mini-swe-agent==${harness.version} litellm==1.115.1
# Its own pricing fails on a model that it does not know, and its own limit would end a trial at $3.
env: {MSWEA_CONFIGURED: "true", MSWEA_COST_TRACKING: ignore_errors, LITELLM_LOCAL_MODEL_COST_MAP: "True"}
# Its command takes the task only as an argument, which Linux limits to 128 KiB.
run: >-
  OPENAI_BASE_URL="$FH_BASE_URL" OPENAI_API_KEY="$FH_API_KEY"
  "$FH_PYTHON" -P -c 'import sys; from minisweagent.run.mini import app;
  app(["--task=" + open(sys.argv[1], encoding="utf-8").read(), *sys.argv[2:]])' "$FH_INSTRUCTION"
  --model "openai/$FH_MODEL" --yolo --exit-immediately --cost-limit 0
  --output "$FH_LOGS/mini-swe-agent.trajectory.json"

name: pi
version: "1.11.0"
toolchain: {node: "26"}
install: npm install --global @earendil-works/pi-coding-agent@${harness.version}
env: {PI_API: openai-completions, PI_OFFLINE: "1"} # or openai-responses
# The model is described by Pi's own catalogue: its window, output cap, reasoning, images and cache hints.
run: |
  mkdir -p ~/.pi/agent
  provider=$("$FH_NODE" - ~/.pi/agent/models.json <<'END'
  const fs = require("fs"), { FH_PREFIX, FH_PROVIDER, FH_MODEL, FH_BASE_URL, FH_API_KEY, PI_API } = process.env;
  const data = FH_PREFIX + "/node/lib/node_modules/@earendil-works/pi-coding-agent/node_modules/@earendil-works/pi-ai/dist/providers/data/";
  const entries = (name) => fs.existsSync(data + name + ".json") ? Object.values(require(data + name + ".json")).flatMap(Object.values) : [];
  const names = [FH_PROVIDER, "moonshotai", "fireworks", "baseten", "together", "openrouter"];
  const own = names.flatMap(entries).find((entry) => entry.id === FH_MODEL);
  const { provider = "fh", compat, ...entry } = own ?? { id: FH_MODEL, input: ["text", "image"] };
  const model = { ...entry, api: PI_API, baseUrl: FH_BASE_URL, ...(entry.api === PI_API && { compat }) };
  const settings = { baseUrl: FH_BASE_URL, apiKey: FH_API_KEY, models: [model] };
  fs.writeFileSync(process.argv[2], JSON.stringify({ providers: { [provider]: settings } }));
  console.log(provider);
  END
  )
  pi --provider "$provider" --model "$FH_MODEL" --mode json --print < "$FH_INSTRUCTION"

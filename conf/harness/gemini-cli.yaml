name: gemini-cli
version: "0.72.0"
toolchain: {node: "26"}
install: npm install --global @google/gemini-cli@${harness.version}
env:
  GOOGLE_GEMINI_BASE_URL: $FH_MESSAGES_BASE_URL
  GEMINI_API_KEY: $FH_API_KEY
# Its calls are translated to chat, whichever model they name. Web search would run at Google.
run: |
  mkdir -p ~/.gemini
  cat > ~/.gemini/settings.json <<END
  {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false},
    "general": {"enableAutoUpdate": false}, "tools": {"exclude": ["google_web_search"]}}
  END
  gemini --model "$FH_MODEL" --yolo --skip-trust --output-format stream-json < "$FH_INSTRUCTION"

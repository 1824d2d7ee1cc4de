name: stored
version: "1.0"
run: |
  curl -sf -H "Authorization: Bearer $FH_API_KEY" "$FH_BASE_URL/chat/completions" -d "{\"model\": \"$FH_MODEL\"}"
  bash "$FH_INSTRUCTION"

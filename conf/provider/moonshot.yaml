name: moonshot
model: moonshot/kimi-k3
route_prefix: moonshot
base_url: https://api.moonshot.ai/v1
messages_path: ../anthropic/v1/messages
secret_name: MOONSHOT_API_KEY

name: fireworks
model: fireworks_ai/accounts/fireworks/models/kimi-k3
route_prefix: fireworks_ai
base_url: https://api.fireworks.ai/inference/v1
secret_name: FIREWORKS_API_KEY

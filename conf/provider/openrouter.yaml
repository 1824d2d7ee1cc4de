name: openrouter
model: openrouter/moonshotai/kimi-k3
route_prefix: openrouter
base_url: https://openrouter.ai/api/v1
secret_name: OPENROUTER_API_KEY

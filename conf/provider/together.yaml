name: together
model: together_ai/moonshotai/Kimi-K3
route_prefix: together_ai
base_url: https://api.together.ai/v1
secret_name: TOGETHER_API_KEY

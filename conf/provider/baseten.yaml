name: baseten
model: kimi-k3
route_prefix: baseten
base_url: https://inference.baseten.co/v1
secret_name: BASETEN_API_KEY
protocols: [chat]
# The benchmark's names for its models.
aliases:
  deepseek-v4.1-flash-1017: baseten/deepseek-ai/DeepSeek-V4.1-Flash-1017
  glm-5.3: baseten/zai-org/GLM-5.3
  glm-5.3-flash: baseten/zai-org/GLM-5.3-Flash
  kimi-k3: baseten/moonshotai/Kimi-K3
  muse-spark-open: baseten/meta-models/muse-spark-open

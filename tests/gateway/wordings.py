"""Errors as providers word them, from their documentation and from public bug reports, with their own statuses."""

NO_MONEY = [
    (400, "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing to upgrade."),
    (400, "You have reached your specified workspace API usage limits. You will regain access on 2026-11-01."),
    (429, "You have reached your API usage limits: your organization has crossed its monthly API usage threshold."),
    (429, "You exceeded your current quota, please check your plan and billing details."),
    (400, "Billing hard limit has been reached"),
    (402, "Insufficient Balance"),
    (500, "insufficient balance (1008)"),
    (429, "Insufficient balance or no resource package. Please recharge."),
    (429, "余额不足或无可用资源包"),
    (400, "Access denied, please make sure your account is in good standing."),
    (403, "Key limit exceeded (total limit). Manage it using https://openrouter.ai/settings/keys"),
    (429, "Your team 3b1c has either used all available credits or reached its monthly spending limit."),
    (400, "Budget has been exceeded! Current cost: 10.2, Max budget: 10.0"),
    (412, "Account acme is suspended, possibly due to reaching the monthly spending limit."),
    (400, "This organization has been disabled."),
]
BAD_KEY = [
    (400, "API key not valid. Please pass a valid API key."),
    (400, "Incorrect API key provided: xa***yz."),
    (400, "User location is not supported for the API use."),
]
NO_MODEL = [
    (404, "The model `kimi-k3` does not exist or you do not have access to it."),
    (404, "Model not found, inaccessible, and/or not deployed"),
    (404, "No endpoints found for moonshotai/kimi-k3."),
    (400, "moonshotai/kimi-k3 is not a valid model ID"),
    (400, "Unable to access non-serverless model moonshotai/Kimi-K3."),
    (400, "The model `kimi-k3` has been decommissioned and is no longer supported."),
    (400, "Model Not Exist"),
    (404, "models/kimi-k3 is not found for API version v1beta, or is not supported for generateContent."),
    (403, "Project `proj_1` does not have access to model `kimi-k3`"),
]
TEMPORARY = [
    (402, "This request would exceed your available credits given your current in-flight requests."),
    (429, "You exceeded your current quota, please check your plan and billing details. Please retry in 21.4s."),
    (429, "Rate limit reached on tokens per min. Upgrade at https://console.groq.com/settings/billing"),
    (429, "Too many tokens, please wait before trying again."),
    (413, "Request too large for model `kimi-k3` on tokens per minute (TPM): Limit 6000, Requested 9000."),
    (503, "The model is overloaded. Please try again later."),
    (400, "The model is temporarily unavailable."),
    (529, "Overloaded"),
]
DENIED = [
    (402, "This request requires more credits, or fewer max_tokens. You can only afford 61586."),
    (403, "Forbidden"),
]
OVERFLOW = [
    (400, "prompt is too long: 213462 tokens > 200000 maximum"),
    (400, "This model's maximum context length is 8192 tokens. However, your messages resulted in 8545 tokens."),
    (400, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)."),
    (400, "Invalid request: Your request exceeded model token limit: 262144"),
    (500, "the request exceeds the available context size, try increasing it"),
    (413, "Request Entity Too Large"),
]
MODERATION = [
    (403, 'moonshotai/kimi-k3 requires moderation on OpenRouter. Your input was flagged for "violence".'),
    (403, "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_CYBER"),
    (400, "The request was rejected because it was considered high risk"),
    (400, "Content Exists Risk"),
    (400, "Input data may contain inappropriate content."),
    (403, "Sorry, you have been blocked"),
]
BAD_REQUEST = [
    (400, "thinking.budget_tokens: Input should be greater than or equal to 1024"),
    (400, "Unsupported parameter: 'temperature' is not supported with this model."),
    (400, "invalid top_p: only 0.95 is allowed for this model"),
    (400, "This model does not support assistant message prefill."),
    (404, "Previous response with id 'resp_1' not found."),
    (404, "No endpoints found that support image input"),
    (500, "Failed to parse tool call arguments as JSON"),
    (400, "Timeout while downloading the image."),
]
UNHEARD_OF = [
    "Your card was declined.",
    "You have hit your weekly limit. It resets on Monday.",
    "This key has reached its $20.",
    "Saldo insuficiente",
    "The model was shut down on 1 January.",
    "Deployment is deactivated",
]
"""Made up: they have none of the known phrases."""
ECHOES = ["Invalid value: '{}'. Supported values are: 'text'.", "messages.3.content: {}", "Unknown tool {}", 'at "{}"']
"""How a provider complains of a part of the request."""

# LiteLLM only translates. The gateway retries nothing and waits as long as the provider lives, so neither does this.
model_list:
  - model_name: os.environ/FH_MODEL
    litellm_params:
      # A neutral name, since LiteLLM changes requests for the models that it knows. The gateway puts the real one in.
      model: custom_openai/model
      api_base: os.environ/FH_BASE_URL
      api_key: none
      max_retries: 0
      timeout: 86400
      use_chat_completions_api: true
      allowed_openai_params: [reasoning_effort]
litellm_settings:
  drop_params: true
  request_timeout: 86400
  use_chat_completions_url_for_anthropic_messages: true
router_settings:
  num_retries: 0
  disable_cooldowns: true
general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY

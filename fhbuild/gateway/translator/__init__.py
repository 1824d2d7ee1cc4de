"""Puts LiteLLM between a harness and the meter, where the provider does not serve the harness's protocol."""

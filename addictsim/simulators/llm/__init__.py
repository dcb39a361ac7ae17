"""The LLM simulator: its prompts, its network and the back ends that run it."""

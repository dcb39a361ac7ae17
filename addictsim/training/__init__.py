"""Rewards, objectives and the loop that trains the LLM simulator."""

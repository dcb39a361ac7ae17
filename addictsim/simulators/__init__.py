"""User simulators behind one interface: baselines, the fast model and the LLM."""

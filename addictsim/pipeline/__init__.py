"""The verbs: presets, choice of engine and what a rerun skips."""

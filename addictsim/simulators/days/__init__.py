"""The simulator over days: `forecast` says when users come and for how long, and `loop` what a policy does to that."""

"""What-if studies: feed policies and their simulated outcomes."""

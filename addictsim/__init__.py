"""AddictSim."""

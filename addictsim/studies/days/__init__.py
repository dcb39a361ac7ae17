"""Studies over days."""

"""The HTTP interface to a trained run."""

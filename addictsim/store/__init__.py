"""The run folder: format version, atomic writes and provenance."""

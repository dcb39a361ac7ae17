"""The addiction model and the audit's statistics."""

"""How close simulators come to held-out sessions."""

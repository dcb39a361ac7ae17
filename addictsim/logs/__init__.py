"""From any file to one table of views, its sessions and its split."""

"""Message passing on networks."""

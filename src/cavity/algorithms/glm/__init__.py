"""Message passing for generalised linear models."""

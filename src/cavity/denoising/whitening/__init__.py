"""Making the noise white, and finding what stands out of it."""

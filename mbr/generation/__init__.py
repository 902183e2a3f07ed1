"""Model in, pool out."""

"""Many segments: files in, files out."""

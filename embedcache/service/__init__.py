"""The cache over HTTP, and its client."""

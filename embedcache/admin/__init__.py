"""Looking after a cache folder: describe, verify, compact, merge, remove and export."""

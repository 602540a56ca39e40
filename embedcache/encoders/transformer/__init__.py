"""Transformer encoders: windows, batches, the packed and reference paths, and their proofs."""

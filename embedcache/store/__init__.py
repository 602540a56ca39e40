"""Shards on disk. The only user of h5py; knows no model."""

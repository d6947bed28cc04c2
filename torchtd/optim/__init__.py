"""Optimizers that torch lacks, and the adapter that makes any optimizer a pure function."""

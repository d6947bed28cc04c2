"""Comparisons of run folders: statistics, tables and figures, and the studies that fill them."""

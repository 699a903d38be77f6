"""Benchmark protocols, scores against true effects, paired comparisons and the paper's claims."""

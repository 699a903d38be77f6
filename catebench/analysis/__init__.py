"""Findings about a user's experiments, where no true effect is known.

Each question has one module, with its record, its verdict and the function that decides it. `findings` assembles them.
Records contain no prose: `catebench.reporting` writes the sentences.
"""

"""The training of many small networks as one batch.

A *member* is the network of one role and one experiment. `catebench.nn.fused` holds all hand-written gradient code.
Only the training loops, `catebench.nn.training` and `catebench.nn.reptile`, import it from within this package.
"""

"""The fused backend on a CPU: a compiled kernel that takes whole blocks of steps without the GIL.

`program` translates an architecture to a list of instructions, nearly all of them matrix products, and `kernel`
executes them on one network at a time, which then stays in the core's cache.
"""

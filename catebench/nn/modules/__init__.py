"""Any `torch.nn.Module` as an architecture: its tensors grouped into layers, and its forward pass for many members.

Every module here is called as ``module(x, w)``, with covariates of shape (row_count, *input_shape) and treatments of
shape (row_count,). It returns a dict of tensors, whose entry ``"output"`` has shape (row_count,).
"""

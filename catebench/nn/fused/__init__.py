"""The fused backend: hand-written gradients for ReLU networks under squared loss.

At the sizes of these networks, autograd's overhead costs more than the matrix products. `cpu` trains them in one
compiled kernel, and `batched` with PyTorch's batched products, on a GPU or for very wide layers. `triton_mlp`
is a GPU kernel for the default MLP. Tests compare them with each other and with autograd.
"""

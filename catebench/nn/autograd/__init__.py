"""The autograd backend: any module, any differentiable loss, and the elementwise optimizers of `torch.optim`."""

"""The public estimators: `CATE`, `BART` and `CausalBART`."""

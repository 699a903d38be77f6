"""The learners' roles, fitted by scikit-learn regressors. Nothing here imports PyTorch."""

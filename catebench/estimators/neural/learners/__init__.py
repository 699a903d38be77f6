"""Neural learners. Each declares its regressions and its effect formula, and can be imported without PyTorch."""

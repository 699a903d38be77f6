"""Neural learners and transfer methods, and the estimator that combines them."""

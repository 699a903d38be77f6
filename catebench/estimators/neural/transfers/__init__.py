"""Transfer methods. Each determines which weights are shared, frozen, copied or interpolated, for any learner."""

# One initialization per role, from which a few gradient steps fit any experiment.
name: maml
_builtin_: maml
meta_steps: 400  # outer Adam steps
inner_steps: 1  # gradient steps per experiment and meta-step
inner_learning_rate: 0.01  # their step size, and that of fine-tuning
outer_rate: 1.0  # a multiple of network.learning_rate
meta_batch: 4  # experiments per meta-step
first_order: false  # omit the second derivatives
max_gradient_norm: 10.0  # of the inner steps and of fine-tuning; null in the paper

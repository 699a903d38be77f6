# A Bayesian regression on a network's last hidden layer. Adapting to a new experiment is a linear solve.
name: bayes_net
_builtin_: bayes_net
steps: 500  # Adam steps, each on one batch per experiment and arm
features: 24  # retained axes of the trunk's output
kinds: 24  # image clusters, whose memberships are additional features
noise: auto  # gaussian, student, or auto: Student's t if the residuals have heavy tails on both sides
preserve_mean: true  # correct the average effect to a difference of means, which robust weights would bias

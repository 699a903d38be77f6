# A Bayesian regression on a few products of step, hinge and smooth basis functions, selected stepwise.
name: terms
_builtin_: terms
terms: 120
order: 3  # the maximum number of factors per term
rounds: 12
noise: auto  # gaussian, student, or auto: Student's t if the residuals have heavy tails on both sides
preserve_mean: true  # correct the average effect to a difference of means, which robust weights would bias

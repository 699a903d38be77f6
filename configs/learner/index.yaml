# A Bayesian single-index model: each arm's outcome is a polynomial of one learned risk score.
name: index
_builtin_: index
degree: 5
steps: 25
noise: auto  # gaussian, student, or auto: Student's t if the residuals have heavy tails on both sides
preserve_mean: true  # correct the average effect to a difference of means, which robust weights would bias

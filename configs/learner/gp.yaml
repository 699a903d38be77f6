# A Gaussian process for the baseline and one for the effect, each with one length scale per column.
name: gp
_builtin_: gp
exact: false  # true conditions on every row, up to 2,000, and so stores their covariates in the model
inducing: 200  # inducing points per process, unless exact
block: 500  # rows per block; the length scales maximize the blocks' exact marginal likelihood
blocks: 6
steps: 30
noise: auto  # gaussian, student, or auto: Student's t if the residuals have heavy tails on both sides
preserve_mean: true  # correct the average effect to a difference of means, which robust weights would bias

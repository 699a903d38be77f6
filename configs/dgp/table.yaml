# Your experiments, from CSV, TSV, Parquet, Excel, Stata or SPSS files. See docs/tables.md and docs/input.md.
name: table
job: catebench.runner.table_job.run_table_job
path: null  # a file, a pattern such as tests/*.csv, or a list of these
outcome: null
treatment: null
covariates: null  # names or patterns; only what was known before the treatment
control: null  # the control's label; required unless the treatment is 0/1 or boolean
experiment: null  # the column that labels experiments; with null, each file is one experiment
target: null  # the only experiment to evaluate; null evaluates all
propensity: null  # a number, a column, `randomized`, or a mapping of these by treatment; null estimates it
cluster: null  # the column that labels rows assigned together, such as households
weight: null  # the column of sampling weights
received: null  # the column that says whether each row took the treatment
missing: error  # `drop` leaves out rows without a treatment or an outcome, and counts them by arm
id: []  # columns to copy into effects.csv
categorical: []  # covariates whose numbers are labels
success: null  # the label that counts as 1, if the outcome has two labels
goal: increase  # the desired change of the outcome
cost: 0  # of treating one row, in the outcome's units: a number, a column, or a mapping of these by treatment
budget: null  # the most that the costs of the evaluated rows may total
max_depth: 2  # of the decision's rule; null chooses row by row
subgroups: []  # covariates whose subgroups to report
estimand: ate  # or att, overlap, or late, which needs `received`
folds: 3  # of the held-out evaluation
intervals: true  # false skips the bootstrap of a learner that has no posterior
encoding: null  # null is UTF-8
delimiter: null  # null selects the delimiter that splits the header into the named columns
decimal: null  # null infers the decimal separator from the numbers in the file
sheet: null  # null selects the sheet that has the named columns
valid:
  path: text or non-empty list of text
  missing: one of error, drop
  goal: one of increase, decrease
  budget: null or number >= 0
  max_depth: null or integer >= 0 <= 2
  estimand: one of ate, att, overlap, late
  folds: integer >= 2 <= 20
  intervals: boolean
  encoding: null or text
  delimiter: null or one of comma, semicolon, tab, pipe
  decimal: null or one of point, comma

# Print the average effect and its standard error for each CSV file: outcome, treatment, propensity, cluster, covariates.
for (path in commandArgs(trailingOnly = TRUE)) {
  table <- as.matrix(read.csv(path, header = FALSE, na.strings = "nan"))
  get_optional_column <- function(index) if (anyNA(table[, index])) NULL else table[, index]
  result <- tryCatch({
    forest <- grf::causal_forest(
      table[, -(1:4)], table[, 1], table[, 2],
      W.hat = get_optional_column(3), clusters = get_optional_column(4), num.trees = 500, num.threads = 1, seed = 1
    )
    suppressWarnings(grf::average_treatment_effect(forest))
  }, error = function(error) c(NaN, NaN))
  cat(result, "\n")
}

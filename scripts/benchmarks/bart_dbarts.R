# dbarts on one thread, with the files and arguments that bart_fits.py describes.
args <- commandArgs(trailingOnly = TRUE)
setwd(args[1])
column_count <- as.integer(args[2])
sweep_count <- as.integer(args[3])
read_doubles <- function(path) readBin(path, "double", file.size(path) / 8)
x <- matrix(read_doubles("x"), ncol = column_count, byrow = TRUE)
x_test <- matrix(read_doubles("x_test"), ncol = column_count, byrow = TRUE)
y <- read_doubles("y")
invisible(loadNamespace("dbarts"))
set.seed(0)
seconds <- system.time(fit <- dbarts::bart(
  x, y, x_test, ntree = 200L, nskip = sweep_count, ndpost = sweep_count,
  keeptrainfits = FALSE, verbose = FALSE
))[["elapsed"]]
writeBin(c(seconds, 0, t(fit$yhat.test)), "output")

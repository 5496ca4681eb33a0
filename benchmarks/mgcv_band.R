# Fit a smooth with mgcv and invert its simultaneous band at a level.
# Usage: Rscript mgcv_band.R DIRECTORY DIMENSIONS FORMULA DISCRETE LEVEL DRAWS FAMILY
# DIRECTORY holds row-major doubles: data*.bin (inputs, then response) and nodes.bin.
# For each data file it writes FILE.out: the labels at the nodes, then the fit and band times.
suppressMessages(library(mgcv))
args <- commandArgs(trailingOnly = TRUE)
directory <- args[1]
inputs <- paste0("x", seq_len(as.integer(args[2])))
model <- as.formula(args[3])
discrete <- as.logical(args[4])
level <- as.numeric(args[5]) # on the scale of the link
draws <- as.integer(args[6])
family <- eval(str2lang(args[7]))

read_rows <- function(path, columns) {
  values <- readBin(path, "double", file.size(path) / 8)
  setNames(as.data.frame(matrix(values, ncol = length(columns), byrow = TRUE)), columns)
}

compute_band_labels <- function(fit, nodes) {
  design <- predict(fit, nodes, type = "lpmatrix")
  root <- design %*% mroot(vcov(fit), method = "svd")
  standard_error <- sqrt(rowSums(root^2))
  scaled <- t(root / standard_error)
  suprema <- unlist(lapply(seq_len(draws / 250), function(chunk) {
    deviation <- abs(matrix(rnorm(250 * nrow(scaled)), 250) %*% scaled)
    deviation[cbind(1:250, max.col(deviation, "first"))]
  }))
  z <- (drop(design %*% coef(fit)) - level) / standard_error
  sign(z) * (abs(z) > quantile(suprema, 0.95))
}

set.seed(0)
nodes <- read_rows(file.path(directory, "nodes.bin"), inputs)
for (path in Sys.glob(file.path(directory, "data*.bin"))) {
  rows <- read_rows(path, c(inputs, "y"))
  fit_time <- system.time(fit <- bam(model, family, rows, discrete = discrete))
  band_time <- system.time(labels <- compute_band_labels(fit, nodes))
  writeBin(unname(c(labels, fit_time["elapsed"], band_time["elapsed"])), paste0(path, ".out"))
}

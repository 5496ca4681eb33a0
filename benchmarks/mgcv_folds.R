# mgcv's predicted means for ten folds (row index mod 10), one per line on standard output.
# Usage: Rscript mgcv_folds.R FILE FORMULA FAMILY
suppressMessages(library(mgcv))
args <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(args[1])
fold <- (seq_len(nrow(rows)) - 1) %% 10
means <- numeric(nrow(rows))
for (index in 0:9) {
  is_test <- fold == index
  fit <- bam(as.formula(args[2]), eval(str2lang(args[3])), rows[!is_test, ], discrete = TRUE)
  means[is_test] <- predict(fit, rows[is_test, ], type = "response", discrete = FALSE)
}
writeLines(format(means, digits = 15))

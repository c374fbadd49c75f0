# Writes limma's normalizations of a small simulated table, so that the tests need no R.
# Run in this folder: Rscript make_cyclic_fixtures.R
library(limma)
set.seed(6)
genes <- 600
level <- 4 + rgamma(genes, 3, 0.8)
y <- sapply(1:4, function(i) level + rnorm(1, 0, 0.5) + 0.3 * sin(level / 2 + 2 * i) + 0.15 * rt(genes, 3))
y <- round(y, 3)
# Both depend on the level, so that they move the windows.
weight <- round(runif(genes) * rank(level) / genes, 2)
gaps <- replace(y, runif(length(y)) < 0.6 * exp(4 - y), NA)

fits <- list(
  y = y, gaps = gaps,
  fast = normalizeCyclicLoess(y),
  pairs = normalizeCyclicLoess(y, method = "pairs"),
  affy = normalizeCyclicLoess(y, method = "affy"),
  narrow = normalizeCyclicLoess(y, span = 0.4, iterations = 1),
  fast_weighted = normalizeCyclicLoess(y, weight),
  pairs_weighted = normalizeCyclicLoess(y, weight, method = "pairs"),
  fast_gaps = normalizeCyclicLoess(gaps),
  fast_weighted_gaps = normalizeCyclicLoess(gaps, weight),
  affy_gaps = normalizeCyclicLoess(gaps, method = "affy", iterations = 1)
)
write.csv(data.frame(weight, lapply(fits, round, 4)), gzfile("cyclic.csv.gz"), row.names = FALSE, quote = FALSE)

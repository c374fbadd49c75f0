# Writes simulated counts, and locfit's fits and standard errors of their links at 11 targets, in 22 rows.
# Run in this folder: Rscript make_counts_fixtures.R
library(locfit)
set.seed(1)
n <- 150
x <- round(runif(n), 4)
z <- round(runif(n), 4)
totals <- sample(5:40, n, replace = TRUE)
counts <- rpois(n, totals * exp(2 * sin(6 * x) - 2))
successes <- rbinom(n, totals, plogis(3 * cos(5 * x)))
write.csv(data.frame(x, z, totals, counts, successes), "counts.csv", quote = FALSE, row.names = FALSE)

at <- seq(0.05, 0.95, length.out = 11)
fit <- function(y, ..., predictors = x, ev = at) {
  found <- locfit.raw(predictors, y, ..., ev = ev, maxit = 100)
  described <- preplot(found, where = "fitp", band = "global")
  c(link = described$fit, stderr = described$se.fit)
}
fits <- cbind(
  poisson = fit(counts, family = "poisson", alpha = 0.3, deg = 1),
  poisson_totals = fit(counts, family = "poisson", base = log(totals), alpha = 0.3, deg = 1),
  poisson_quadratic = fit(counts, family = "poisson", base = log(totals), alpha = 0.5, deg = 2),
  poisson_fixed = fit(counts, family = "poisson", alpha = c(0, 0.2), deg = 1, kern = "epan"),
  poisson_two = fit(counts, family = "poisson", alpha = 0.5, deg = 1, predictors = cbind(x, z), ev = rbind(at, rev(at))),
  binomial = fit(successes, family = "binomial", weights = totals, alpha = 0.3, deg = 1),
  binomial_floor = fit(successes, family = "binomial", weights = totals, alpha = c(0.2, 0.11), deg = 2)
)
write.csv(signif(fits, 13), "locfit.csv", quote = FALSE, row.names = FALSE)

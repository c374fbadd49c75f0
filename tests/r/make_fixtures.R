# Writes R's fits of small simulated inputs, so that the tests need no R.
# Run in this folder: Rscript make_fixtures.R
set.seed(20)
n <- 60
data <- data.frame(
  x1 = round(runif(n, 0, 10), 4), x2 = round(rlnorm(n, 3, 0.6), 4), w = round(runif(n, 0.2, 3), 2),
  tied = round(rgamma(n, 3) * 4) / 4, at1 = round(runif(n, 0.5, 9.5), 4), at2 = round(runif(n, 10, 40), 4)
)
data$y <- round(sin(data$x1) + data$x2 / 30 + 0.2 * rt(n, 2), 4)
targets <- data.frame(x1 = data$at1, x2 = data$at2)

direct <- function(formula, ...) loess(formula, data, surface = "direct", ...)
fits <- list(
  linear = fitted(direct(y ~ x1, span = 0.3, degree = 1)),
  constant = fitted(direct(y ~ x1, span = 0.3, degree = 0)),
  quadratic = fitted(direct(y ~ x1, span = 0.5, degree = 2)),
  wide = fitted(direct(y ~ x1, span = 2, degree = 2)),
  weighted = fitted(loess(y ~ x1, data, weights = w, surface = "direct", span = 0.4, degree = 1)),
  robust = fitted(direct(y ~ x1, span = 0.4, degree = 1, family = "symmetric")),
  robust_weighted = fitted(
    loess(y ~ x1, data, weights = w, surface = "direct", span = 0.5, degree = 2, family = "symmetric")
  ),
  predicted = predict(direct(y ~ x1, span = 0.4, degree = 2), targets),
  two_linear = fitted(direct(y ~ x1 + x2, span = 0.4, degree = 1)),
  two_quadratic = fitted(direct(y ~ x1 + x2, span = 0.6, degree = 2)),
  two_raw = fitted(direct(y ~ x1 + x2, span = 0.6, degree = 1, normalize = FALSE)),
  two_wide = fitted(direct(y ~ x1 + x2, span = 1.5, degree = 2)),
  two_robust = fitted(direct(y ~ x1 + x2, span = 0.7, degree = 1, family = "symmetric")),
  two_predicted = predict(direct(y ~ x1 + x2, span = 0.6, degree = 2), targets),
  blended = fitted(loess(y ~ x1, data, span = 0.75, degree = 2)),
  blended_linear = fitted(loess(y ~ x1, data, span = 0.3, degree = 1)),
  blended_tied = fitted(loess(y ~ tied, data, span = 0.6, degree = 2)),
  blended_robust = fitted(loess(y ~ x1, data, span = 0.5, degree = 1, family = "symmetric")),
  blended_predicted = predict(loess(y ~ x1, data, span = 0.5, degree = 2), targets)
)
write.csv(cbind(data, signif(as.data.frame(fits), 13)), "loess.csv", row.names = FALSE, quote = FALSE)

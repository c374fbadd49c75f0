# Writes R's default, interpolated, fits of small simulated inputs in several predictors.
# Run in this folder: Rscript make_surface_fixtures.R
set.seed(21)
n <- 120
data <- round(data.frame(
  x1 = runif(n, 0, 10), x2 = rlnorm(n, 3, 0.6), x3 = rnorm(n), x4 = rexp(n), w = runif(n, 0.2, 3),
  tied1 = round(rgamma(n, 3) * 2) / 2, tied2 = rbinom(n, 9, 0.4), at1 = runif(n, 0.5, 9.5), at2 = runif(n, 10, 40)
), 3)
data$y <- round(sin(data$x1) + data$x2 / 30 + data$x3 * data$x4 + 0.2 * rt(n, 2), 3)

fits <- list(
  two = fitted(loess(y ~ x1 + x2, data)),
  two_narrow = fitted(loess(y ~ x1 + x2, data, span = 0.2, degree = 1)),
  two_constant = fitted(loess(y ~ x1 + x2, data, span = 0.4, degree = 0)),
  two_wide = fitted(loess(y ~ x1 + x2, data, span = 1.5)),
  two_raw = fitted(loess(y ~ x1 + x2, data, span = 0.5, normalize = FALSE)),
  two_tied = fitted(loess(y ~ tied1 + tied2, data, span = 0.6, degree = 1)),
  two_weighted = fitted(loess(y ~ x1 + x2, data, weights = w, span = 0.5)),
  two_robust = fitted(loess(y ~ x1 + x2, data, span = 0.6, family = "symmetric")),
  two_predicted = predict(loess(y ~ x1 + x2, data, span = 0.4), data.frame(x1 = data$at1, x2 = data$at2)),
  three = fitted(loess(y ~ x1 + x2 + x3, data)),
  three_robust = fitted(loess(y ~ x1 + x2 + x3, data, degree = 1, family = "symmetric")),
  four = fitted(loess(y ~ x1 + x2 + x3 + x4, data)),
  # R warns that this tree is limited by memory.
  four_limited = fitted(loess(y ~ x1 + x2 + x3 + x4, data, span = 0.25, degree = 1))
)
write.csv(cbind(data, signif(as.data.frame(fits), 11)), "surface.csv", row.names = FALSE, quote = FALSE)

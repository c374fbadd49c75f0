# Writes R's statistics and standard errors for the inputs in loess.csv.
# Run in this folder: Rscript make_inference_fixtures.R
data <- read.csv("loess.csv")
targets <- data.frame(x1 = data$at1, x2 = data$at2)[1:12, ]
options <- loess.control(surface = "direct", statistics = "exact")
fits <- list(
  linear = loess(y ~ x1, data, span = 0.3, degree = 1, control = options),
  quadratic = loess(y ~ x1, data, span = 0.5, degree = 2, control = options),
  wide = loess(y ~ x1, data, span = 2, degree = 1, control = options),
  weighted = loess(y ~ x1, data, weights = w, span = 0.4, degree = 1, control = options),
  two = loess(y ~ x1 + x2, data, weights = w, span = 0.6, degree = 2, control = options),
  robust = loess(y ~ x1, data, span = 0.4, degree = 1, family = "symmetric", control = options),
  robust_weighted = loess(
    y ~ x1, data, weights = w, span = 0.5, degree = 2, family = "symmetric", control = options
  ),
  two_robust = loess(y ~ x1 + x2, data, span = 0.7, degree = 1, family = "symmetric", control = options)
)
described <- sapply(fits, function(fit) {
  band <- predict(fit, targets, se = TRUE)
  # R rounds the enp that it reports, so it is rebuilt from the other statistics.
  enp <- fit$one.delta + 2 * fit$trace.hat - fit$n
  # The fit that comes with standard errors has lost the prior weights of a robust fit.
  c(
    trace = fit$trace.hat, enp = enp, residual_scale = fit$s, df = band$df, stderr = unname(band$se.fit),
    predict = unname(predict(fit, targets)), robust = fit$robust[1:12]
  )
})
write.csv(signif(described, 13), "inference.csv", quote = FALSE)

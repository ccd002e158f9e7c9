# Writes a synthetic table and what glmnet, rms and survival compute from it. Run it in this folder: Rscript lasso.R
library(glmnet)
library(rms)
library(survival)

set.seed(2)
n <- 70
p <- 80
# Uniform sums are correlated, and have no outlier for featurekit to clip.
x <- round(matrix(runif(n * p), n) + 0.7 * runif(n), 3) %*% diag(rep(c(1, 10, 0.1, 100), p / 4))
colnames(x) <- paste0("x", seq_len(p))
risk <- drop(scale(x[, 1:4]) %*% c(1.2, -1, 0.8, -0.5))
d <- data.frame(
  ill = rbinom(n, 1, plogis(risk)),
  grade = findInterval(risk + rlogis(n), c(-0.9, 0.9)),
  volume = round(50 + 10 * (risk + rnorm(n)), 1),
  time = ceiling(rexp(n, exp(risk / 2) / 6)), # in whole months, so that most times are tied
  event = rbinom(n, 1, 0.75),
  fold = sample(rep_len(0:9, n)),
  x
)
write.csv(d, "features.csv", row.names = FALSE)

families <- list(
  ill = list(family = "binomial", y = d$ill, lambda = c(0.1, 0.03)),
  grade = list(family = "multinomial", y = factor(d$grade), lambda = c(0.1, 0.03)),
  volume = list(family = "gaussian", y = d$volume, lambda = c(3, 0.5)),
  time = list(family = "cox", y = Surv(d$time, d$event), lambda = c(0.15, 0.05))
)
exact <- list(thresh = 1e-16, maxit = 1e7)
slopes <- function(fit) {
  of_classes <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
  unname(lapply(of_classes, function(beta) as.list(Filter(function(b) b != 0, beta[, length(fit$lambda)]))))
}
lasso <- lapply(families, function(one) {
  fit <- function(...) glmnet(x, one$y, one$family, cox.ties = "breslow", control = exact, ...)
  grid <- expand.grid(lambda = one$lambda, alpha = c(1, 0.4))
  path <- glmnet(x, one$y, one$family, cox.ties = "breslow")$lambda[1] * 1e-4^((0:24) / 99)
  cv <- cv.glmnet(x, one$y, family = one$family, lambda = path, foldid = d$fold + 1, cox.ties = "breslow")
  list(
    fits = Map(function(lambda, alpha) {
      list(penalty = lambda, l1_ratio = alpha, slopes = slopes(fit(alpha = alpha, lambda = lambda * c(4, 2, 1))))
    }, grid$lambda, grid$alpha),
    penalties = cv$lambda, deviances = cv$cvm, errors = cv$cvsd, min = cv$lambda.min, "1se" = cv$lambda.1se
  )
})

patients <- read.csv("patients.csv")
patients$stage <- c("I", "II", "III")[patients$grade + 1]
hazards <- function(formula) unname(cox.zph(coxph(formula, patients))$table)

ranges <- datadist(patients)
options(datadist = "ranges")
ages <- seq(-3, 3, 0.5)
points <- function(fit, predicted, at) {
  drawn <- nomogram(fit, age = ages, smoker = 0:1, fun = predicted, fun.at = at)
  list(
    coefficients = as.list(coef(fit)), age = drawn$age$points, smoker = drawn$smoker$points,
    stage = drawn$stage$points, at = drawn[[length(drawn)]]$fat, totals = drawn[[length(drawn)]]$x
  )
}
cox <- cph(Surv(time, event) ~ age + smoker + stage, patients, surv = TRUE)
survival <- Survival(cox)
at <- c(0.3, 0.5, 0.7)

jsonlite::write_json(
  list(
    versions = sapply(c("glmnet", "rms", "survival"), function(name) paste(name, packageVersion(name)), USE.NAMES = FALSE),
    lasso = lasso,
    hazards = hazards(Surv(time, event) ~ first + age + smoker + stage),
    hazards_within_sites = hazards(Surv(time, event) ~ first + age + smoker + stage + strata(site)),
    univariable = unname(coef(summary(glm(ill ~ stage + factor(site), binomial, patients)))[2:3, 1:2]),
    nomogram_ill = points(lrm(ill ~ age + smoker + stage, patients), plogis, at),
    nomogram_time = c(
      points(cox, function(score) survival(10, score), at),
      centre = cox$center, baseline = unname(survival(10, 0))
    )
  ),
  "lasso.json", digits = 10, auto_unbox = TRUE
)

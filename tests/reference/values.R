# Writes a synthetic cohort and what R computes from it. Run it in this folder: Rscript values.R
library(pROC)
library(survival)
library(nnet)

set.seed(1)
n <- 150
site <- sample(0:2, n, replace = TRUE)
age <- round(rnorm(n), 2)
smoker <- rbinom(n, 1, 0.2 + 0.3 * site)
risk <- 0.7 * age + 0.6 * smoker - 0.8 * site + 0.5
d <- data.frame(
  site, age, smoker,
  patient = sort(sample(90, n, replace = TRUE)),
  ill = rbinom(n, 1, plogis(risk)),
  grade = findInterval(risk + rlogis(n), c(-0.7, 0.7)),
  volume = round(risk + rnorm(n), 2),
  time = ceiling(rexp(n, exp(risk) / 10)),
  event = rbinom(n, 1, 0.7),
  first = round(plogis(risk + rnorm(n, sd = 0.5)), 1),
  second = round(plogis(risk + rnorm(n, sd = 1.5)), 2)
)
write.csv(d, "patients.csv", row.names = FALSE)

curve <- function(score) roc(d$ill, score, levels = 0:1, direction = "<")
delong <- roc.test(curve(d$first), curve(d$second), method = "delong", paired = TRUE)

# Obuchowski (1997): the variance of a difference of two AUCs where a patient has several lesions.
components <- function(score) {
  right <- outer(score[d$ill == 1], score[d$ill == 0], function(x, y) (x > y) + (x == y) / 2)
  by_patient <- function(values, ill) tapply(values, factor(d$patient)[d$ill == ill], sum, default = 0)
  cbind(by_patient(rowMeans(right) - mean(right), 1), by_patient(colMeans(right) - mean(right), 0))
}
v <- components(d$first) - components(d$second)
correction <- function(rows) length(unique(d$patient[rows])) / (length(unique(d$patient[rows])) - 1)
M <- sum(d$ill == 1)
N <- sum(d$ill == 0)
obuchowski <- correction(d$ill == 1) * sum(v[, 1]^2) / M^2 + correction(d$ill == 0) * sum(v[, 2]^2) / N^2 +
  2 * correction(TRUE) * sum(v[, 1] * v[, 2]) / (M * N)

paired_c <- function(first, second) {
  both <- concordance(coxph(first, d), coxph(second, d))
  contrast <- c(1, -1)
  list(
    difference = sum(contrast * coef(both)),
    error = sqrt(drop(contrast %*% vcov(both) %*% contrast)),
    error_of_first = sqrt(vcov(both)[1, 1])
  )
}
terms <- function(fit) {
  list(slopes = unname(coef(fit)[c("age", "smoker")]), errors = unname(sqrt(diag(vcov(fit)))[c("age", "smoker")]))
}
grades <- summary(multinom(grade ~ age + smoker + factor(site), d, trace = FALSE, reltol = 1e-14))

jsonlite::write_json(
  list(
    versions = c(R.version.string, paste("pROC", packageVersion("pROC")), paste("survival", packageVersion("survival"))),
    delong = list(interval = c(delong$conf.int), p = delong$p.value, error_of_first = sqrt(var(curve(d$first)))),
    obuchowski = sqrt(obuchowski),
    concordance = paired_c(Surv(time, event) ~ first, Surv(time, event) ~ second),
    concordance_within_sites = paired_c(
      Surv(time, event) ~ first + strata(site), Surv(time, event) ~ second + strata(site)
    ),
    ill = terms(glm(ill ~ age + smoker + factor(site), binomial, d)),
    grade = list(slopes = c(t(grades$coefficients[, 2:3])), errors = c(t(grades$standard.errors[, 2:3]))),
    volume = terms(lm(volume ~ age + smoker + factor(site), d)),
    time = terms(coxph(Surv(time, event) ~ age + smoker + strata(site), d))
  ),
  "values.json", digits = NA, auto_unbox = TRUE, pretty = TRUE
)

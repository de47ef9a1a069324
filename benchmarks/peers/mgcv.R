# mgcv's bam(discrete = TRUE): Rscript mgcv.R FOLDER FAMILY VARIANT
# It gets a smooth for each input and for each pair, and REML shrinks those that are idle. Past 15 inputs
# that is too many, so it gets the 10 pairs whose products best match the residuals of a first fit.
# The variant "screened" always does that, and "told" gets the true pairs alone.
suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
place <- function(name) file.path(arguments[1], name)
numbers <- function(name) readBin(place(name), "double", file.size(place(name)) / 8)
y <- numbers("y")
inputs <- file.size(place("x")) / 8 / length(y)
table <- function(name) as.data.frame(matrix(numbers(name), ncol = inputs, byrow = TRUE))
x <- table("x")

fit <- function(pairs) {
  family <- switch(arguments[2],
    bernoulli = binomial(), gamma = Gamma("log"), poisson = poisson(), `negative-binomial` = nb(),
    beta = betar(), `student-t` = scat(), `log-link-gaussian` = gaussian("log"), gaussian())
  # A log link needs positive means to start from, which noisy values are not.
  if (arguments[2] == "log-link-gaussian") family$initialize <- expression(mustart <- pmax(y, 0.1), n <- 1)
  terms <- c(sprintf("s(V%d, bs = 'cr')", 1:inputs), sprintf("ti(V%d, V%d)", pairs[, 1], pairs[, 2]))
  bam(reformulate(terms, "y"), family, cbind(x, y = y), discrete = TRUE)
}

start <- proc.time()
if (arguments[3] == "told") {
  pairs <- matrix(numbers("pairs"), ncol = 2, byrow = TRUE) + 1
} else if (arguments[3] == "default" && inputs <= 15) {
  pairs <- t(combn(inputs, 2))
} else {
  z <- scale(x)
  scores <- abs(crossprod(z * residuals(fit(matrix(0, 0, 2)), "pearson"), z)) * upper.tri(diag(inputs))
  pairs <- arrayInd(order(-scores)[1:10], dim(scores))
}
model <- fit(pairs)
writeBin(sum((proc.time() - start)[1:2]), place("seconds"))
writeBin(as.vector(predict(model, table("new"))), place("latents"))

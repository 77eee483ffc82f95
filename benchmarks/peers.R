# Rscript peers.R TASK ITERATIONS FOLDER: prints the seconds taken and the log-likelihood reached.
# With 0 iterations it makes the package's own default fit.
arguments <- commandArgs(trailingOnly = TRUE)
task <- arguments[1]
n <- as.integer(arguments[2])
numbers <- function(name) {
  path <- file.path(arguments[3], name)
  readBin(path, "double", file.size(path) / 8)
}
x <- numbers("x")

if (task == "flexmix") {
  suppressMessages(library(flexmix))
  y <- numbers("y")
  x <- matrix(x, nrow = length(y), byrow = TRUE)
  a <- numbers("a")
  means <- sweep(x %*% matrix(numbers("b"), ncol = length(a)), 2, a, "+")
  joint <- sapply(seq_along(a), function(k) numbers("w")[k] * dnorm(y, means[, k], numbers("sigma")[k]))
  control <- list(iter.max = n, tolerance = 0, minprior = 0)
  set.seed(1)
  run <- function() {
    if (n == 0) flexmix(y ~ x, k = length(a))@logLik
    else flexmix(y ~ x, cluster = joint / rowSums(joint), control = control)@logLik
  }
} else {
  suppressMessages(library(mclust))
  control <- emControl(itmax = c(n, n), tol = c(0, 0))
  from <- function(w, mu, sigma) {
    variance <- list(modelName = "V", d = 1, G = length(w), sigmasq = sigma^2)
    emV(x, list(pro = w, mean = mu, variance = variance), control = control, warn = FALSE)$loglik
  }
  set.seed(1)
  run <- function() {
    if (task == "mclust_starts") max(replicate(100, from(c(0.5, 0.5), sample(x, 2), rep(sd(x), 2))), na.rm = TRUE)
    else if (n == 0) Mclust(x, G = length(numbers("w")), modelNames = "V", verbose = FALSE)$loglik
    else from(numbers("w"), numbers("mu"), numbers("sigma"))
  }
}
seconds <- system.time(loglik <- run())[["elapsed"]]
cat(format(c(seconds, loglik), digits = 17), "\n")

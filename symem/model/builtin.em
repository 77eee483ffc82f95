# The built-in scalar distributions. Only these may have a `binary` value.
# NAME_survival and NAME_cdf are P(X > x) and P(X < x), in the names of that density's arguments.

density Normal(x : real | mean : real, sd : positive) = exp(-(x - mean)^2 / (2 * sd^2)) / (sd * sqrt(2 * pi))
let Normal_survival = normal_cdf((mean - x) / sd)
let Normal_cdf      = normal_cdf((x - mean) / sd)

density LogNormal(x : positive | meanlog : real, sdlog : positive) = (
    exp(-(log(x) - meanlog)^2 / (2 * sdlog^2)) / (x * sdlog * sqrt(2 * pi)))
let LogNormal_survival = normal_cdf((meanlog - log(x)) / sdlog)
let LogNormal_cdf      = normal_cdf((log(x) - meanlog) / sdlog)

density Exponential(x : nonnegative | rate : positive) = rate * exp(-rate * x)
let Exponential_survival = exp(-rate * x)
let Exponential_cdf      = 1 - exp(-rate * x)

density Weibull(x : positive | shape, scale : positive) = shape * x^(shape - 1) / scale^shape * exp(-(x / scale)^shape)
let Weibull_survival = exp(-(x / scale)^shape)
let Weibull_cdf      = 1 - exp(-(x / scale)^shape)

density Uniform(x : real | low, high : real) = 1 / (high - low) if low < high and low <= x and x <= high else 0
let Uniform_survival = (high - x) / (high - low)
let Uniform_cdf      = (x - low) / (high - low)

density Gamma(x : positive | shape, rate : positive) = rate^shape * x^(shape - 1) * exp(-rate * x) / gamma(shape)

density InverseGamma(x : positive | shape, scale : positive) = (
    scale^shape * x^(-shape - 1) * exp(-scale / x) / gamma(shape))

density Beta(x : probability | a, b : positive) = (
    gamma(a + b) / (gamma(a) * gamma(b)) * x^(a - 1) * (1 - x)^(b - 1) if 0 < x and x < 1 else 0)

density StudentT(x : real | df : positive, location : real, scale : positive) = (
    gamma((df + 1) / 2) / (gamma(df / 2) * sqrt(df * pi) * scale)
    * (1 + (x - location)^2 / (df * scale^2))^(-(df + 1) / 2))

density VonMises(x : real | mean : real, concentration : nonnegative) = (
    exp(concentration * cos(x - mean)) / (2 * pi * besseli(0, concentration)))

density Bernoulli(x : binary | p : probability) = p^x * (1 - p)^(1 - x)

density Binomial(x : count | n : count, p : probability) = (
    factorial(n) / (factorial(x) * factorial(n - x)) * p^x * (1 - p)^(n - x) if x <= n else 0)

density Poisson(x : count | rate : nonnegative) = rate^x * exp(-rate) / factorial(x)

density Geometric(x : count | p : probability) = p * (1 - p)^x

density NegativeBinomial(x : count | mean : nonnegative, size : positive) = (
    gamma(x + size) / (gamma(size) * factorial(x)) * (size / (size + mean))^size * (mean / (size + mean))^x)

# Each measurement has a precision of its own. An outlier is explained by a low one, and so gets little weight.
model student_t

dim N                           # measurements

const nu = 4                    # degrees of freedom; try --set nu=30

param mu    : real
param sigma : positive

latent   u[i in N]    ~ Gamma(nu / 2, nu / 2)
observed time[i in N] ~ Normal(mu, sigma / sqrt(u[i]))

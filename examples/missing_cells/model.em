# No latent is declared: the 44 empty cells are the missing data, and every row still counts.
model missing_cells

dim N                           # days
dim D                           # the columns bound to x

param mu[D]       : real
param Sigma[D, D] : covariance

observed x[i in N, D] ~ MultivariateNormal(mu, Sigma)

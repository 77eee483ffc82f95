# Probit regression by its latent: the E-step is a truncated normal, and the M-step is least squares.
model probit

dim N                           # women
dim P                           # covariates

input x[N, P] : real

param a, b[P] : real

latent   liability[i in N] ~ Normal(a + x[i] @ b, 1)
observed diabetic[i in N]  = liability[i] > 0

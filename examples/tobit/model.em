# A linear model whose negative responses are recorded as 0. Their true values are the missing data.
model tobit

dim N                           # people
dim P                           # covariates: the columns bound to x

input x[N, P] : real

param alpha   : real
param beta[P] : real
param sigma   : positive

observed affairs[i in N] ~ Normal(alpha + x[i] @ beta, sigma) censored left if affairs[i] == 0

# A few abilities explain why the scores are correlated. Any rotation of W fits equally well.
# With a single psi for all the tests, this is probabilistic PCA.
model factor_analysis

dim N                           # pupils
dim D                           # tests: the columns bound to x
dim F = 3                       # factors

param mu[D]   : real
param W[D, F] : real            # loadings
param psi[D]  : positive        # the variance that the factors leave in each test

latent   z[i in N, f in F] ~ Normal(0, 1)
observed x[i in N, d in D] ~ Normal(mu[d] + W[d] @ z[i], sqrt(psi[d]))

# A component that shrinks onto one galaxy has an unbounded likelihood. A prior on the variances rules that out,
# and the fit is then a posterior mode.
model prior

dim N                           # galaxies
dim K = 3

param w[K]  : simplex
param mu[K] : real
param v[K]  : positive          # variances

prior v[k in K]  ~ InverseGamma(1.5, 1)
prior mu[k in K] ~ Normal(20, 10 * sqrt(v[k]))

latent   z[i in N]        ~ Categorical(w)
observed velocity[i in N] ~ Normal(mu[z[i]], sqrt(v[z[i]]))

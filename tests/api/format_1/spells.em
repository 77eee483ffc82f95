# Calm and stormy spells at two stations, with a prior. The data are simulated.
dim T by station
dim K = 2
param start[K], A[K, K] : simplex
param rate[K] : positive
prior rate[k in K] ~ Gamma(2, 0.1)

latent   z[t in T]     ~ Categorical(start if first(t) else A[z[t-1]])
observed gusts[t in T] ~ Poisson(rate[z[t]])

# Clusters of any orientation. For one covariance shared by all, declare Sigma[D, D] and drop its index below.
model gaussian_mixture

dim N                           # flowers
dim D                           # the columns bound to x
dim K = 3                       # clusters

param w[K]           : simplex
param mu[K, D]       : real
param Sigma[K, D, D] : covariance

latent   z[i in N]    ~ Categorical(w)
observed x[i in N, D] ~ MultivariateNormal(mu[z[i]], Sigma[z[i]])    # a bare D: each row is one vector

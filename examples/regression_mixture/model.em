# The same emission comes from a lean mixture of fuel and from a rich one, so the points follow two lines.
model regression_mixture

dim N                           # runs of the engine
dim K = 2                       # lines

input x[N] : real               # known, and not modelled

param w[K]     : simplex
param a[K]     : real           # intercepts
param b[K]     : real           # slopes
param sigma[K] : positive

latent   z[i in N] ~ Categorical(w)
observed y[i in N] ~ Normal(a[z[i]] + b[z[i]] * x[i], sigma[z[i]])

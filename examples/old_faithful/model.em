# Old Faithful has short waits and long ones, and nobody recorded which was which.
model old_faithful

dim N                           # waits
dim K = 2                       # kinds of wait; try --set K=3

param w[K]     : simplex        # how common each kind is
param mu[K]    : real
param sigma[K] : positive

latent   z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(mu[z[i]], sigma[z[i]])

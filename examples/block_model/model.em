# A stochastic block model. Each member of a club is in a block, and the blocks of two members set their chance of a tie.
# Every pair is one row, tied or not, so that chance must not depend on which member is named first.
# The blocks of all members depend on each other, so symem derives variational EM and reports a lower bound.
model block_model

dim N                           # pairs
dim Member
dim K = 2

input a[N], b[N] : Member

param w[K]               : simplex
param inside[K], across  : probability

latent   z[v in Member] ~ Categorical(w)
observed tie[n in N]    ~ Bernoulli(inside[z[a[n]]] if z[a[n]] == z[b[n]] else across)

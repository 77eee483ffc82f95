# A hidden toss picks one of two coins, and only the toss of that coin is recorded.
# The data settle just pi * p + (1 - pi) * q, so where EM ends depends on where it starts.
model three_coins

dim N                           # tosses

param pi, p, q : probability    # the chance of heads for each coin

latent   z[i in N] ~ Bernoulli(pi)
observed y[i in N] ~ Bernoulli(p if z[i] == 1 else q)

# There are too many zeros for a Poisson, so some counts are taken to be zero with certainty.
model zero_inflated

dim N                           # rows of the table of counts

param pi   : probability        # the share of certain zeros
param rate : positive           # the mean count of the rest

latent   z[i in N]        ~ Bernoulli(pi)
observed children[i in N] ~ Delta(0) if z[i] == 1 else Poisson(rate)

# Royle's N-mixture. Each site has an unseen number of animals, and each visit finds some of them.
model n_mixture

dim N                           # sites
dim Visit

input forest[N] : real          # the share of the site that is wooded

param a, b   : real             # of the log of the mean number
param detect : probability

latent   present[i in N]           ~ Poisson(exp(a + b * forest[i]))
observed found[i in N, j in Visit] ~ Binomial(present[i], detect)

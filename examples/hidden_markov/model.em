# Quiet and active years come in runs. The E-step is forward-backward, and the whole is Baum-Welch.
model hidden_markov

dim T                           # years, in file order
dim K = 3                       # levels of activity

param pi[K]   : simplex         # the first year's state
param A[K, K] : simplex         # from the state of the row to that of the column
param rate[K] : positive

latent   z[t in T]      ~ Categorical(pi if first(t) else A[z[t-1]])
observed quakes[t in T] ~ Poisson(rate[z[t]])

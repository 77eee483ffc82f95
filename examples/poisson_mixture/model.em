# The daily count of deaths varies more than one Poisson rate allows.
# The two components overlap so much that acceleration matters: compare --accelerate none.
model poisson_mixture

dim N                           # rows of the table; --weights says how many days each stands for
dim K = 2

param w[K]    : simplex
param rate[K] : positive

latent   z[i in N]      ~ Categorical(w)
observed deaths[i in N] ~ Poisson(rate[z[i]])

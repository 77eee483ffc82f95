# Two kinds of patient, in shares that differ by clinic.
dim N, Clinic
dim K = 3
const year = 365

input clinic[N] : Clinic
input days[N]   : positive

param w[Clinic, K] : simplex
param rate[K]      : positive

latent   z[i in N]      ~ Categorical(w[clinic[i]])
observed visits[i in N] ~ Poisson(rate[z[i]] * days[i] / year)

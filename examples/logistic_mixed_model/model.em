# Some herds are more prone to the disease than others. Their effects are integrated out by quadrature.
model logistic_mixed_model

dim N                           # visits to a herd
dim Herd, Period

input herd[N]   : Herd
input period[N] : Period
input size[N]   : count         # animals at risk

param beta[Period] : real       # the log odds in a typical herd
param tau          : positive   # the spread between herds

latent   u[h in Herd]      ~ Normal(0, tau)
observed incidence[i in N] ~ Binomial(size[i], logistic(beta[period[i]] + u[herd[i]]))

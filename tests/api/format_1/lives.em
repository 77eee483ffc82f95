# Censored lifetimes with a frailty, by quadrature. The data are simulated.
dim N, Batch
input batch[N] : Batch
input failed[N] : count
param level : real
param spread : positive

latent   u[b in Batch] ~ Normal(0, spread)
observed hours[i in N] ~ Exponential(exp(level + u[batch[i]])) censored right if failed[i] == 0

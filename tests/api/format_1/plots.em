# A random intercept for each field. The data are simulated.
dim N, Field
input field[N] : Field
input water[N] : real
param base, slope : real
param between, within : positive

latent   u[f in Field] ~ Normal(0, between)
observed crop[i in N]  ~ Normal(base + slope * water[i] + u[field[i]], within)

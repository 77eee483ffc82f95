# The river's level drifts from year to year, and is measured with error. The E-step is a Kalman smoother.
model kalman

dim T                           # years, in file order

param q : positive              # the variance of a year's drift
param v : positive              # the variance of a measurement

# Little is known of the first year's level.
latent   level[t in T] ~ Normal(1000, 1000) if first(t) else Normal(level[t-1], sqrt(q))
observed flow[t in T]  ~ Normal(level[t], sqrt(v))

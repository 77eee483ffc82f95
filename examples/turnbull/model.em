# Turnbull's estimator: each time is known only to lie between two visits, and no family is assumed for it.
# All the mass lies at the right ends of the innermost intervals. An `until` of 100 means that nothing was seen.
model turnbull

dim N                           # patients
dim Step = 14

const month[Step] = [5, 7, 8, 12, 16, 18, 25, 26, 34, 35, 37, 40, 44, 48]

input after[N], until[N] : nonnegative

param p[Step] : simplex

latent event[i in N] ~ Categorical(p)

known after[i] < month[event[i]] and month[event[i]] <= until[i] for i in N

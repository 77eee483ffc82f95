# How bitter a wine tastes, from 0 to 4. Each judge uses the scale a little differently.
model ordinal

dim N                           # ratings
dim P                           # treatments: the columns bound to x
dim Judge
dim C = 4                       # cuts between the five grades

input judge[N] : Judge
input x[N, P]  : real

param cuts[C] : ordered
param beta[P] : real
param tau     : positive

latent   u[j in Judge]  ~ Normal(0, tau)
observed rating[i in N] ~ OrderedProbit(x[i] @ beta + u[judge[i]], cuts)

derived judge_share = tau^2 / (tau^2 + 1)     # of the variance that the treatments leave

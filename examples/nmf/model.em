# A table of counts as a product of two nonnegative matrices. The updates are Lee and Seung's, for the KL divergence.
model nmf

dim N                           # the rows of the table
dim Father                      # their names
dim Son                         # the columns bound to count
dim K = 2                       # the rank

input father[N] : Father

param W[Father, K], H[K, Son] : positive

observed count[i in N, Son] ~ Poisson(W[father[i]] @ H)

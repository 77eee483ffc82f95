# A person's answers are independent once their class is known.
model latent_classes

dim N                           # people
dim J                           # questions: the columns bound to y
dim K = 2                       # classes

param w[K]    : simplex
param p[K, J] : probability     # the chance that a member of a class answers 1

latent   z[i in N]         ~ Categorical(w)
observed y[i in N, j in J] ~ Bernoulli(p[z[i], j])

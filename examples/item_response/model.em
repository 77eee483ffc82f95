# The abler an examinee, the likelier each right answer. Ability is integrated out by quadrature.
model item_response

dim N                           # patterns of answers; --weights says how many examinees gave each
dim J                           # items: the columns bound to y

param a[J] : real               # how sharply an item tells abilities apart
param b[J] : real               # how easy it is

latent   ability[i in N]   ~ Normal(0, 1)
observed y[i in N, j in J] ~ Bernoulli(logistic(a[j] * ability[i] + b[j]))

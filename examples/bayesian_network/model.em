# A Bayesian network in which any cell may be empty. A gap in a parent is summed over, in the light of its children.
model bayesian_network

dim N                           # days
dim B = 2

param p_cloudy, p_rain[B], p_sprinkler[B], p_wet[B, B] : probability

observed cloudy[i in N]    ~ Bernoulli(p_cloudy)
observed rain[i in N]      ~ Bernoulli(p_rain[cloudy[i]])
observed sprinkler[i in N] ~ Bernoulli(p_sprinkler[cloudy[i]])
observed wet[i in N]       ~ Bernoulli(p_wet[rain[i], sprinkler[i]])

# Reactions slow down from day to day, along a line that differs from person to person.
# In lme4 this is lmer(reaction ~ days + (days | subject), REML = FALSE).
model mixed_model

dim N                           # measurements
dim Subject
dim Effect = ["intercept", "slope"]

input subject[N] : Subject
input days[N]    : real

param beta[Effect]      : real          # the average line
param G[Effect, Effect] : covariance    # how people's lines scatter about it
param sigma             : positive

latent   b[s in Subject, Effect] ~ MultivariateNormal(beta, G)
observed reaction[i in N]        ~ Normal(b[subject[i]] @ [1, days[i]], sigma)

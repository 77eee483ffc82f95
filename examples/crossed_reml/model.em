# Six samples of penicillin are each tried on 24 plates, so the two random effects are crossed.
# The mean is integrated out under a flat prior, which gives REML.
# In lme4 this is lmer(diameter ~ (1 | plate) + (1 | sample)).
model crossed_reml

dim N                           # assays
dim Plate, Sample

input plate[N]  : Plate
input sample[N] : Sample

param sd_plate, sd_sample, sigma : positive

latent   mu               ~ Flat()
latent   u[p in Plate]    ~ Normal(0, sd_plate)
latent   v[s in Sample]   ~ Normal(0, sd_sample)
observed diameter[i in N] ~ Normal(mu + u[plate[i]] + v[sample[i]], sigma)

# Competing risks. A unit fails when its first part does, and an inspection may only narrow down which part that was.
model masked_causes

dim N, Part
dim Suspect per N

input suspects[N, Suspect] : Part   # a unit that still works lists every part
input failed[N]            : count

param rate[Part] : positive

latent   cause[i in N] ~ Categorical(rate / sum(rate))
observed hours[i in N] ~ Exponential(sum(rate)) censored right if failed[i] == 0

known cause[i] in suspects[i] for i in N

derived mean_life = 1 / sum(rate)

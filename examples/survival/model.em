# For a patient who had not relapsed when last seen, the remission is known only to be longer than recorded.
model survival

dim N                           # patients
dim Arm

input arm[N]      : Arm
input relapsed[N] : count

param rate[Arm] : positive      # relapses a week

observed weeks[i in N] ~ Exponential(rate[arm[i]]) censored right if relapsed[i] == 0

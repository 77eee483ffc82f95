# Artery disease after a heart transplant, graded at uneven visits: none (0), mild (1), severe (2) or dead (3).
# The true stage only advances, in continuous time, but a scan can miss it by one grade.
model multistate

dim T by patient
dim S = 4

const start[S] = [1, 0, 0, 0]

input years[T] : nonnegative

param R[S, S] : generator       # rates of moving between stages
param E[S, S] : simplex         # the grade that each stage is given

fix R[0, 2] = 0
fix R[1, 0] = 0
fix R[2, 0] = 0
fix R[2, 1] = 0
fix R[3]    = 0

fix E[0, 2] = 0
fix E[0, 3] = 0
fix E[1, 3] = 0
fix E[2, 0] = 0
fix E[2, 3] = 0
fix E[3]    = [0, 0, 0, 1]

latent   z[t in T]     ~ Categorical(start if first(t) else expm(R * (years[t] - years[t-1]))[z[t-1]])
observed grade[t in T] ~ Categorical(E[z[t]])

derived years_in_stage[s in S] = -1 / R[s, s]
derived after_five_years       = start @ expm(5 * R)

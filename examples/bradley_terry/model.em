# Each side wins in proportion to its skill. The update is Zermelo's iteration.
model bradley_terry

dim N                           # games
dim Team

input home[N], away[N] : Team

param skill[Team] : positive
fix   skill[0] = 1              # only the ratios matter

observed won[i in N] ~ Bernoulli(skill[home[i]] / (skill[home[i]] + skill[away[i]]))

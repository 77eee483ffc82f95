# Nobody knows the right label of a slide. Each rater errs in their own way, independently of the others.
model dawid_skene

dim N                           # ratings
dim Slide, Rater, Label         # the distinct values of three columns
dim K = 2                       # true classes

input slide[N] : Slide
input rater[N] : Rater

param w[K]                       : simplex
param confusion[Rater, K, Label] : simplex    # what a rater says of a slide of each class

latent   truth[s in Slide] ~ Categorical(w)    # one for each slide, shared by its ratings
observed label[i in N]     ~ Categorical(confusion[rater[i], truth[slide[i]]])

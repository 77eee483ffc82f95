# Latent Dirichlet allocation. Each chapter has its own shares of K topics, and each word comes from one of them.
# A row is a word of a chapter, and its weight is how often it occurs there.
# The likelihood has no closed form, so symem derives variational EM and reports a lower bound.
model lda

dim N                           # words of chapters
dim Doc, Word
dim K = 3
const alpha = 0.5

input doc[N] : Doc

param topic[K, Word] : simplex

latent   theta[d in Doc, K] ~ Dirichlet(alpha)
latent   z[n in N]          ~ Categorical(theta[doc[n]])
observed word[n in N]       ~ Categorical(topic[z[n]])

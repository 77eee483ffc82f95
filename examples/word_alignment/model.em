# IBM Model 1. Each French word translates one word of its English sentence, and all of those are equally likely.
model word_alignment

dim N                           # French words
dim English, French
dim Place per N                 # the places in one English sentence

input sentence[N, Place] : English

param t[English, French] : simplex

let even[j in Place] = 1 / Place

latent   link[i in N] ~ Categorical(even)
observed word[i in N] ~ Categorical(t[sentence[i, link[i]]])

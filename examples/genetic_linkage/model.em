# The phenotype AB has probability 1/2 + theta/4. Splitting it in two makes the likelihood binomial in theta.
model genetic_linkage

dim N                           # rows of the table of counts
dim Cell = 5
dim Phenotype = ["AB", "Ab", "aB", "ab"]

const shows[Cell] : Phenotype = ["AB", "AB", "Ab", "aB", "ab"]

param theta : probability

let chance[Cell] = [1/2, theta/4, (1 - theta)/4, (1 - theta)/4, theta/4]

latent   cell[i in N]      ~ Categorical(chance)
observed phenotype[i in N] = shows[cell[i]]

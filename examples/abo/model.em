# A person draws one allele from each parent. O is recessive, so a blood type does not reveal the pair.
model abo

dim N                           # rows of the table of counts
dim Allele = ["A", "B", "O"]
dim Type   = ["A", "B", "AB", "O"]

# The blood type that each pair of alleles gives.
const shows[Allele, Allele] : Type = [
    ["A",  "AB", "A"],
    ["AB", "B",  "B"],
    ["A",  "B",  "O"]
]

param p[Allele] : simplex

latent   mother[i in N] ~ Categorical(p)
latent   father[i in N] ~ Categorical(p)
observed blood[i in N]  = shows[mother[i], father[i]]

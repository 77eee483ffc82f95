# Isoform abundance, as in RSEM and kallisto. Each read came from one of the few isoforms that it fits.
model isoforms

dim N                           # sets of reads that fit the same isoforms
dim Isoform = ["A1", "A2", "A3", "B1", "B2", "C1"]
dim Hit per N                   # the places in one row's list

const length[Isoform] = [1450, 980, 2210, 640, 1730, 1200]

input fits[N, Hit] : Isoform

param abundance[Isoform] : simplex

# A longer isoform gives more reads.
latent source[i in N] ~ Categorical(abundance * length / (abundance @ length))

known source[i] in fits[i] for i in N

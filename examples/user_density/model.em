# symem has no Rayleigh distribution. Given the density, it still finds the update in closed form.
model user_density

density Rayleigh(x : positive | s : positive) = x / s^2 * exp(-x^2 / (2 * s^2))

dim N                           # waves
dim K = 2                       # states of the sea

param w[K]     : simplex
param sigma[K] : positive

latent   z[i in N]      ~ Categorical(w)
observed height[i in N] ~ Rayleigh(sigma[z[i]])

# Emission tomography. A detector's count is the sum of what each pixel sent it, and the update shares it out among them.
# That is the algorithm of Shepp and Vardi, and of Richardson and Lucy.
model tomography

dim N                           # detectors
dim Pixel                       # the columns bound to a

input a[N, Pixel] : nonnegative # the chance that a pixel's photon reaches this detector

param activity[Pixel] : positive

observed photons[i in N] ~ Poisson(a[i] @ activity)

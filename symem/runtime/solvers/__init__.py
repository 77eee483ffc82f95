"""The numerical routines of the E-step: chains, Gaussian posteriors, quadrature and tail masses."""

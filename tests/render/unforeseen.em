model latent_covariate
dim N
param a, b : real
param s : positive
latent u[i in N] ~ Normal(0, 1)
observed y[i in N] ~ Normal(a + b * u[i], s)

model errors_in_variables
dim N
input age[N] : real
param alpha, beta, gamma, mu : real
param tau, sigma, omega : positive
latent x[i in N] ~ Normal(mu, tau)
observed w[i in N] ~ Normal(x[i], omega)
observed y[i in N] ~ Normal(alpha + beta * x[i] + gamma * age[i], sigma)

model growth
dim N, Child
input child[N] : Child
input age[N] : real
param b0, b1 : real
param s0, s1, sigma : positive
latent u[c in Child] ~ Normal(0, s0)
latent v[c in Child] ~ Normal(0, s1)
observed height[i in N] ~ Normal(b0 + u[child[i]] + (b1 + v[child[i]]) * age[i], sigma)

model experts
dim N, P
dim K = 3
input x[N, P] : real
param gate[K, P], beta[K, P] : real
param sigma[K] : positive
fix gate[0] = 0
latent z[i in N] ~ Categorical(softmax(gate @ x[i]))
observed y[i in N] ~ Normal(beta[z[i]] @ x[i], sigma[z[i]])

model zero_inflated
dim N
input x[N], w[N] : real
param a, b, c, d : real
latent z[i in N] ~ Bernoulli(logistic(c + d * w[i]))
observed y[i in N] ~ Delta(0) if z[i] == 1 else Poisson(exp(a + b * x[i]))

model t_regression
dim N
input x[N] : real
param a, b : real
param sigma, nu : positive
latent u[i in N] ~ Gamma(nu / 2, nu / 2)
observed y[i in N] ~ Normal(a + b * x[i], sigma / sqrt(u[i]))

model censored_lines
dim N
dim K = 2
input x[N] : real
param w[K] : simplex
param a[K], b[K] : real
param sigma : positive
latent z[i in N] ~ Categorical(w)
observed y[i in N] ~ Normal(a[z[i]] + b[z[i]] * x[i], sigma) censored left if y[i] <= 0

model contaminated
dim N
param eps : probability
param mu : real
param sigma, kappa : positive
latent bad[i in N] ~ Bernoulli(eps)
observed x[i in N] ~ Normal(mu, kappa * sigma if bad[i] else sigma)

model driven
dim T
input dose[T] : real
param c, phi, g, d, h : real
param q, r : positive
latent x[t in T] ~ Normal(0 if first(t) else c + phi * x[t-1] + g * dose[t], q)
observed y[t in T] ~ Normal(d + h * x[t], r)

model switching
dim T
dim K = 2
input x[T] : real
param start[K], A[K, K] : simplex
param a[K], b[K] : real
latent z[t in T] ~ Categorical(start if first(t) else A[z[t-1]])
observed y[t in T] ~ Poisson(exp(a[z[t]] + b[z[t]] * x[t]))

model cure
dim N
input event[N] : count
param p : probability
param shape, scale, rate : positive
latent frail[i in N] ~ Bernoulli(p)
observed t[i in N] ~ Weibull(shape, scale) if frail[i] else Exponential(rate) censored right if event[i] == 0

model frailty
dim N, Clinic
input clinic[N] : Clinic
input x[N] : real
input exposure[N] : positive
param a, b : real
param k : positive
latent u[c in Clinic] ~ Gamma(k, k)
observed y[i in N] ~ Poisson(u[clinic[i]] * exposure[i] * exp(a + b * x[i]))

model two_factors
dim N, J
param mu[J], a[J], b[J] : real
param psi[J] : positive
latent f[i in N] ~ Normal(0, 1)
latent g[i in N] ~ Normal(0, 1)
observed y[i in N, j in J] ~ Normal(mu[j] + a[j] * f[i] + b[j] * g[i], sqrt(psi[j]))

model analysers
dim N, D
dim K = 2
dim Q = 2
param w[K] : simplex
param mu[K, D], W[K, D, Q] : real
param psi[D] : positive
latent z[i in N] ~ Categorical(w)
latent f[i in N, Q] ~ MultivariateNormal(0, identity(Q))
observed x[i in N, D] ~ MultivariateNormal(mu[z[i]] + W[z[i]] @ f[i], diag(psi))

model shared_effect
dim N
input x[N] : real
param a, b, c : real
param s, t : positive
prior b ~ Normal(0, 10)
latent z[i in N] ~ Bernoulli(0.5)
observed y[i in N] ~ Normal(a + b * x[i], s) if z[i] else Normal(c + b * x[i], t)

model treatment
dim N
input treated[N] : count
param p : probability
param mu, delta, gamma : real
param sigma : positive
latent responder[i in N] ~ Bernoulli(p)
observed y[i in N] ~ Normal(mu + gamma * responder[i] + delta * responder[i] * treated[i], sigma)

model diagnostic
dim N, Test
param prevalence, sensitivity[Test], specificity[Test] : probability
prior sensitivity ~ Beta(2, 2)
latent ill[i in N] ~ Bernoulli(prevalence)
observed result[i in N, j in Test] ~ Bernoulli(sensitivity[j] if ill[i] else 1 - specificity[j])

model logistic_intercepts
dim N, G
input g[N] : G
input x[N] : real
param a, b : real
param tau : positive
latent u[j in G] ~ Normal(0, tau)
observed y[i in N] ~ Bernoulli(logistic(a + b * x[i] + u[g[i]]))

model beta_binomial
dim N
input n[N] : count
param a, b : positive
latent p[i in N] ~ Beta(a, b)
observed y[i in N] ~ Binomial(n[i], p[i])

model linkage
dim N
dim Cell = ["a", "b", "c"]
param theta : probability
let p[Cell] = [1/2 + theta / 4, (1 - theta) / 2, theta / 4]
observed y[i in N] ~ Categorical(p)

model trend
dim T
param a, b, c : positive
latent slope[t in T] ~ Normal(0 if first(t) else slope[t-1], a)
latent level[t in T] ~ Normal(0 if first(t) else level[t-1] + slope[t-1], b)
observed y[t in T] ~ Normal(level[t], c)

model meta_analysis
dim N
input se[N] : positive
input year[N] : real
param a, b : real
param tau : positive
latent theta[i in N] ~ Normal(a + b * year[i], tau)
observed y[i in N] ~ Normal(theta[i], se[i])

model смесь
dim N
dim K = 2
input 年齢[N] : real
param вес[K] : simplex
param μέσος[K], größe[K] : real
param σ, ж : positive
latent класс[i in N] ~ Categorical(вес)
observed 身長[i in N] ~ Normal(μέσος[класс[i]] + größe[класс[i]] * 年齢[i], σ)
observed número[i in N] ~ Poisson(ж)

model probit
dim N
dim K = 2
input x[N] : real
param w[K] : simplex
param a[K], b : real
prior b ~ Normal(0.8, 2)
latent z[i in N] ~ Categorical(w)
observed y[i in N] ~ Binomial(6, normal_cdf(a[z[i]] + b * x[i]))

model overdispersed
dim N
input x[N] : real
param a, b : real
param k : positive
latent u[i in N] ~ Normal(0, 1)
observed y[i in N] ~ NegativeBinomial(exp(a + u[i] + b * x[i]), k)

model shrunk_lines
dim N
dim K = 2
input x[N] : real
param w[K] : simplex
param a[K], b : real
param sigma[K] : positive
prior a ~ Normal(10, 7.5)
latent z[i in N] ~ Categorical(w)
observed y[i in N] ~ Normal(a[z[i]] + b * x[i], sigma[z[i]])

model vector_state
dim T, D
dim Q = 2
param A[Q, Q], C[D, Q] : real
param S[Q, Q], R[D, D] : covariance
latent u[t in T, Q] ~ MultivariateNormal(0 if first(t) else A @ u[t-1], S)
observed y[t in T, D] ~ MultivariateNormal(C @ u[t], R)

model noisy_state
dim T, D
dim Q = 2
param A[Q, Q], C[D, Q] : real
param S[Q, Q], R[D, D] : covariance
latent u[t in T, Q] ~ MultivariateNormal(0, identity(Q)) if first(t) else MultivariateNormal(A @ u[t-1], S)
observed y[t in T, D] ~ MultivariateNormal(C @ u[t], R)

model two_lifetimes
dim N
input alive[N] : count
param s, rate : positive
latent z[i in N] ~ Bernoulli(0.3)
observed t[i in N] ~ Weibull(2, s) if z[i] else Exponential(rate) censored right if alive[i] == 1

model second_order
dim T
dim K = 2
param start[K], A[K, K, K] : simplex
param mu[K] : real
latent z[t in T] ~ Categorical(start if first(t, 2) else A[z[t-2], z[t-1]])
observed y[t in T] ~ Normal(0, 5) if first(t, 2) else Normal(mu[z[t]], 1)

model moving_average
dim T
param mu, theta : real
latent e[t in T] ~ Normal(0, 1)
observed y[t in T] ~ Normal(mu, 1) if first(t) else Delta(mu + e[t] + theta * e[t-1])

model binned
dim N
input lo[N], hi[N] : positive
param mu : real
observed t[i in N] ~ LogNormal(mu, 2) censored between lo[i] and hi[i]

model never_zero
dim N
dim K = 2
param w[K] : simplex
param rate[K] : positive
latent z[i in N] ~ Categorical(w)
observed y[i in N] ~ Poisson(rate[z[i]]) truncated below 1

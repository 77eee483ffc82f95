"""Where the objective is a bound: q as state, which is carried from one iteration to the next and kept with a fit."""

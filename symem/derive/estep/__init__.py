"""The terms of the log joint -> the stages of the E-step, and expectations under them."""

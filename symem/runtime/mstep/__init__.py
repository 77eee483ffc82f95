"""The M-step: each block's update, by a formula, a linear solve or Newton's method."""

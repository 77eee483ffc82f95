"""Checked model -> the terms of the log joint."""

"""`python -m symem`."""

from .cli import main

main(prog_name="symem")

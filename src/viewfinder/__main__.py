"""`python -m viewfinder`."""

from viewfinder.cli import main

main()

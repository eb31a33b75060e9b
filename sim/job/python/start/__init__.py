"""How the ranks of a job come to run. docs/run-internals.md explains it."""

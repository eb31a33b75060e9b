"""Reads the tensors in files that a job has left, in a process that a server forks for it."""

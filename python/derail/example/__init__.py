"""A tiny training job with a fault to find. `python -m derail.example` copies it out."""

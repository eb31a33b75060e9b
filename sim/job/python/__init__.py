"""What runs inside the ranks of `derail run`. It needs only torch."""

"""One kernel for a whole expression of arithmetic and casts."""

"""Where samples and batches live."""

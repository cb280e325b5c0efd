"""Every operator beside DALI's, on a typical input."""

"""Arrays as pictures and HTML. It is loaded only when something is shown."""

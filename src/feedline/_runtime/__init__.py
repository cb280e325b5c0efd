"""The one executor: worker threads, prefetching, epochs, Python sources and measurements."""

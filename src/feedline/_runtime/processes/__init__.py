"""Worker processes for `external_source(parallel=True)`. Imported only if a graph has one."""

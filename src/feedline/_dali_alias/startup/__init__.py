"""The folder that goes on PYTHONPATH, so each module in it is also a top-level one."""

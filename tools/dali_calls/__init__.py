"""Generated operator calls, run on DALI and on Feedline, and compared."""

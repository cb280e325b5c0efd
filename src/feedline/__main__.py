"""`python -m feedline` is the `feedline` command."""

from feedline._cli import app

if __name__ == "__main__":
    app()

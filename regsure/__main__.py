"""`python -m regsure` is the `regsure` command."""

from regsure.cli.main import launch

if __name__ == "__main__":
    launch()

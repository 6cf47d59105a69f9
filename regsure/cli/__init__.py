"""The `regsure` command."""

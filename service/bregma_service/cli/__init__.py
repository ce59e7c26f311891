"""The `bregma` command."""

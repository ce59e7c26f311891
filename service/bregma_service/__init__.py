"""The HTTP service and command line around the `bregma` library."""

"""Request parsing, the call of the library, and response encoding."""

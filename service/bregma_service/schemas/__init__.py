"""The HTTP schemas: requests, responses, problem documents and settings."""

"""The pydantic options and stored formats. Nothing here imports NumPy."""

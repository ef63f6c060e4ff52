"""The typer commands: thin callers of the API."""

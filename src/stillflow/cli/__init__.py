"""The `stillflow` command."""

"""The `byzmarina` command."""

"""The honest client."""

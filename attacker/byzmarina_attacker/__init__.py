"""The Byzantine client."""

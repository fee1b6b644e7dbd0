"""The gRPC parameter server."""

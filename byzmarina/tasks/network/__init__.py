"""PyTorch models as flat vectors."""

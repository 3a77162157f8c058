"""What transformers computes for a set of checkpoints, recorded so that the tests need no PyTorch."""

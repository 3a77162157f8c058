"""telquel's benchmark, and the random checkpoints that it shares with the tests."""

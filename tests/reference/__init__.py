"""What transformers and the formats' makers compute for a set of checkpoints, and how it is recorded."""

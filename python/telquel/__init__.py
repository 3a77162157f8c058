"""Runs language-model checkpoints exactly as they were published."""

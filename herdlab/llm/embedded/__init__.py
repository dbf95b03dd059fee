"""Batched inference in this process. `provider` imports torch only when it loads a model."""

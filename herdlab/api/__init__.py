"""What `import herdlab` offers."""

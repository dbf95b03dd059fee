"""Personas, prompt templates and the response schema of LLM traders."""

"""The provider interface, and its implementation for models on a server."""

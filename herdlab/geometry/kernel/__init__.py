"""Exact optimal transport between the two endpoints of each edge, compiled by numba.

numba invalidates a cached function only when that function's own file changes. After editing
`intrinsics.py`, delete this directory's `__pycache__`.

A kernel parameter with a trailing underscore is an array; the same name without it is a raw
pointer to that array's data.
"""

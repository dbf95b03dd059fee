"""The run file: its schema, writer and reader."""

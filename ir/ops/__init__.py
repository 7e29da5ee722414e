"""The rules of each op, by family. Every module here is loaded on first use."""

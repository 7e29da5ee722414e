"""Random numbers, seeded or not."""

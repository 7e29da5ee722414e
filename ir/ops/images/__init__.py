"""Decoding and resampling images, and boxes in them."""

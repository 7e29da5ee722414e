"""Images, and the boxes that detectors find in them."""

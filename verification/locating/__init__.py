"""Where a target first leaves its source."""

"""What a check found, as a report and as a page."""

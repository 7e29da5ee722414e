"""Per-op translation between the IR and each format. Nothing here touches a file."""

"""IR to SavedModel and GraphDef."""

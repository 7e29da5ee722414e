"""TensorFlow.js models become SavedModels, which the importer of those then reads."""

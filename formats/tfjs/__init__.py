"""TensorFlow.js models: a JSON file, and the shards of weights that it names."""

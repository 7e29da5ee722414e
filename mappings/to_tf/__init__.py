"""How each IR op becomes TensorFlow ops."""

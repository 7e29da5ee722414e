"""The layers of neural networks, and what trains them."""

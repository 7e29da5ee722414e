"""The intermediate representation: graphs of ONNX ops with a type on every value."""

"""Moves ONNX ops between other opsets and the IR's."""

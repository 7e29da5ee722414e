"""The ops of ai.onnx.ml. Where their specification is silent, they do what ONNX Runtime does."""

"""The predictor service: kernel time from ONNX forests, or from the roofline. Internal."""

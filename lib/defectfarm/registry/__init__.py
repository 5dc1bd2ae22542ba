"""Model bundles, ONNX export, promotion and the one predictor."""

"""ONNX in both directions: files are scanned and lowered to the IR, and graphs exported."""

//! Internals of `eggfuse`, with no stable API: ONNX, checkpoint and array files.

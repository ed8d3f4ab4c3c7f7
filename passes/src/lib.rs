//! Internals of `eggfuse`, with no stable API: tensor-level passes and the e-graph.

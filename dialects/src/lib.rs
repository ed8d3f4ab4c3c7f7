//! Internals of `eggfuse`, with no stable API: the prim, nn and loop operations.

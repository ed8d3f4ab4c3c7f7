//! Internals of `eggfuse`, with no stable API: lowering to loops, loop fusion and the memory plan.

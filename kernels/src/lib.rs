//! Internals of `eggfuse`, with no stable API: SIMD kernels and the thread pool.

//! Internals of `eggfuse`, with no stable API: the IR and its text form.

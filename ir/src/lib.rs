//! Internals of `eggfuse`, with no stable API: the IR and its text form.
//!
//! This crate knows no dialect. A dialect is a table of [`OpDef`]s, and everything here is driven by it.

mod attr;
mod builder;
mod call;
mod diagnostic;
mod dim;
mod elem;
mod function;
mod indexing;
mod instance;
mod interrupt;
mod location;
mod named;
mod op_def;
mod pass;
mod relayout;
mod rewrite;
mod tensor;
mod text;
mod types;
mod verify;
mod weights;

pub use attr::{Attr, Attrs};
pub use builder::Builder;
pub use diagnostic::{Cause, Diagnostic, Fault, Result, closest};
pub use dim::{Atom, Bindings, Dim, Guard, Relation, Symbol};
pub use elem::{Elem, Scalar};
pub use function::{
    Definition, Function, Module, OpId, Operation, Output, Param, Region, RegionId, Value, Values,
};
pub use indexing::{Indexing, Read};
pub use instance::{Instance, Workload};
pub use interrupt::Interrupt;
pub use location::Location;
pub use named::{AXES, AXIS, AttrValue, Key, SYMBOL};
pub use op_def::{
    Arity, AttrDef, AttrKind, Declaration, DeclareFn, Dialect, Eval, EvalFn, Infer, InferFn, MeansFn, OpDef,
    OpKind, OperandDef, Semantics, Trait, Types,
};
pub use pass::{Pass, PassReport};
pub use relayout::Relayout;
pub use rewrite::Rewritten;
pub use tensor::{Sizes, Tensor, TensorMut, TensorRef, allocate_bytes};
pub use text::{PrintOptions, parse, print};
pub use types::{Form, MAX_RANK, MAX_TENSOR_BYTES, Shape, Type, element_count, show_shape};
pub use verify::{MAX_REGION_DEPTH, MAX_SYMBOLS};
pub use weights::{CopyPart, NoWeights, WeightRef, WeightSource, Whereabouts};

//! The `prim` dialect: the few tensor primitives that every model is spelled in.

mod build;
mod constants;
mod contraction;
mod control;
mod defaults;
mod elementwise;
mod indexing;
mod layout;
mod ordering;
mod reduction;

use eggfuse_ir::Dialect;

pub use build::Prim;
pub use constants::{
    CONSTANT, DIM, IOTA, SIZE, WEIGHT, constant_attrs, constant_value, dim_values, splat, weight_ref,
};
pub(crate) use contraction::product_indexing;
pub use contraction::{EINSUM, MATMUL};
pub use control::{BIND, IF, LOOP, OPAQUE, SEED, Turns, cannot_run};
pub use defaults::{apply_defaults, default_of, default_op};
pub(crate) use elementwise::ELEMENTWISE;
pub use elementwise::{Binary, CAST, Choice, SELECT, Unary, is_elementwise};
pub use indexing::{CHECK_INDEX, GATHER, NONZERO, SCATTER, check_index};
pub use layout::{BROADCAST, CONCAT, PERM, RESHAPE, SLICE, Slice, TRANSPOSE, UPDATE_SLICE, WINDOW, Window};
pub use ordering::{ARGSORT, TOP_K, TopK};
pub use reduction::{CUMSUM, Reduction};

pub static DIALECT: Dialect = Dialect {
    name: "prim",
    doc: "Tensor primitives. Elementwise ops broadcast as NumPy does, and also apply to the scalars inside a loop.",
    tables: &[
        &[&CONSTANT, &WEIGHT, &DIM, &IOTA],
        Unary::KINDS,
        Binary::KINDS,
        &[&SELECT, &CAST],
        Reduction::KINDS,
        &[&CUMSUM, &MATMUL, &EINSUM],
        &[&RESHAPE, &TRANSPOSE, &BROADCAST, &SLICE, &WINDOW, &CONCAT, &UPDATE_SLICE],
        &[&CHECK_INDEX, &GATHER, &SCATTER, &NONZERO, &ARGSORT, &TOP_K],
        &[&IF, &LOOP, &BIND, &SEED, &OPAQUE],
    ],
    declare: None,
};

/// Declares a family of ops that differ only in their arithmetic: an enum to match on, and one `OpDef` a variant,
/// from its name, its cost, any traits of its own, and its meaning.
macro_rules! op_family {
    (
        $(#[$meta:meta])* $family:ident is $common:ident, $base:expr;
        $($variant:ident $name:literal $cost:literal $($own:ident)* $doc:literal,)*
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $family {
            $(#[doc = $doc] $variant,)*
        }

        const _: () = {
            const ALL: &[$family] = &[$($family::$variant),*];
            static DEFS: [OpDef; ALL.len()] = [$(OpDef {
                name: concat!("prim.", $name),
                doc: $doc,
                traits: &[Trait::$common, $(Trait::$own),*],
                cost: $cost,
                infer: |op| $family::$variant.infer(op),
                semantics: Semantics::Eval(|op, out| Ok($family::$variant.eval(op, &mut out[0])?)),
                ..$base
            }),*];

            impl $family {
                pub const ALL: &[$family] = ALL;
                pub const KINDS: &[OpKind] = &[$(&DEFS[$family::$variant as usize]),*];

                pub const fn kind(self) -> OpKind {
                    &DEFS[self as usize]
                }

                pub fn of(kind: OpKind) -> Option<$family> {
                    DEFS.element_offset(kind).map(|index| ALL[index])
                }
            }
        };
    };
}
use op_family;

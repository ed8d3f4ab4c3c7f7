//! The kernels' declarations.

use eggfuse_ir::{Attr, AttrDef, AttrKind, Attrs, Elem, OpDef, OpKind, attrs};

use super::ops::{EXTENTS, KERNEL, OFFSETS, SCORED_KERNEL, STRIDE_LISTS};
use super::{Elems, KernelDef, Role, UNIT_AXIS, ViewDef};
use crate::nn::{self, Attention, Sliding};
use crate::prim::{self, TopK};
use crate::quant;

pub const ALL: [&KernelDef; 16] = [
    &MATMUL,
    &INT_MATMUL,
    &WEIGHT_MATMUL,
    &BLOCK_MATMUL,
    &WIDE_MATMUL,
    &CONV,
    &INT_CONV,
    &MAX_POOL,
    &ATTENTION,
    &SCORED_ATTENTION,
    &POINTWISE_ATTENTION,
    &PACKED_ATTENTION,
    &TOP_K,
    &REPEAT,
    &DOWN_COLUMNS,
    &CALL,
];

/// The fields that most declarations leave alone.
const DEFAULT: KernelDef = KernelDef {
    op: KERNEL,
    computes: None,
    sizes: &[],
    views: &[],
    side: &[],
    accumulator: Elem::F32,
    has_scratch: true,
};

const DEPTH: AttrDef = AttrDef::required("depth", AttrKind::Dim);
const WIDTHS: AttrDef = AttrDef::optional("widths", AttrKind::Dims);

pub static MATMUL: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.matmul",
        doc: "Multiplies `lhs` by each of up to four `rhs` in f32. Its body runs over `extents`, with one product \
              for each `rhs`. With `widths`, each `rhs` has its own number of columns, and each store runs over \
              those of the products that it depends on.",
        attrs: &[EXTENTS, DEPTH, WIDTHS, OFFSETS, STRIDE_LISTS],
        regions: 1,
        ..KERNEL
    },
    computes: Some(&prim::MATMUL),
    sizes: &["m", "depth", "n"],
    views: &[ViewDef::new("lhs", Role::Read, &["m", "depth"], Elems::WidenedToF32)],
    side: &[ViewDef::new("rhs", Role::Packed, &["depth", "n"], Elems::WidenedToF32)],
    ..DEFAULT
};

pub static INT_MATMUL: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.int_matmul",
        doc: "As `loop.matmul`, for `quant.int_matmul`. The products are i32.",
        attrs: &[EXTENTS, DEPTH, WIDTHS, OFFSETS, STRIDE_LISTS],
        regions: 1,
        ..KERNEL
    },
    computes: Some(&quant::INT_MATMUL),
    sizes: &["m", "depth", "n"],
    views: &[
        ViewDef::new("a", Role::Read, &["m", "depth"], Elems::Bytes),
        ViewDef::new("a_zero", Role::Read, &["m", UNIT_AXIS], Elems::Bytes),
    ],
    side: &[
        ViewDef::new("b", Role::Packed, &["depth", "n"], Elems::Bytes),
        ViewDef::new("b_zero", Role::Read, &[UNIT_AXIS, "n"], Elems::Bytes),
    ],
    accumulator: Elem::I32,
    ..DEFAULT
};

pub static WEIGHT_MATMUL: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.weight_matmul",
        doc: "As `loop.matmul`, for `quant.weight_matmul`.",
        attrs: &[
            EXTENTS,
            DEPTH,
            AttrDef::required("blocks", AttrKind::Dim),
            quant::BLOCK.def(),
            WIDTHS,
            OFFSETS,
            STRIDE_LISTS,
        ],
        regions: 1,
        ..KERNEL
    },
    computes: Some(&quant::WEIGHT_MATMUL),
    sizes: &["m", "depth", "n", "blocks"],
    views: &[ViewDef::new("x", Role::Read, &["m", "depth"], Elems::WidenedToF32)],
    side: &[
        ViewDef::new("w", Role::Packed, &["depth", "n"], Elems::Bytes),
        ViewDef::new("scale", Role::Read, &["blocks", "n"], Elems::WidenedToF32),
        ViewDef::new("zero", Role::Read, &["blocks", "n"], Elems::WidenedToF32),
    ],
    ..DEFAULT
};

pub static BLOCK_MATMUL: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.block_matmul",
        doc: "As `loop.matmul`, for `quant.block_matmul`. It has native code only for constant matrices.",
        attrs: &[
            EXTENTS,
            DEPTH,
            AttrDef::required("bytes", AttrKind::Dim),
            quant::BLOCK_FORMAT,
            WIDTHS,
            OFFSETS,
            STRIDE_LISTS,
        ],
        regions: 1,
        ..KERNEL
    },
    computes: Some(&quant::BLOCK_MATMUL),
    sizes: &["m", "depth", "n", "bytes"],
    views: &[ViewDef::new("x", Role::Read, &["m", "depth"], Elems::WidenedToF32)],
    side: &[ViewDef::new("blocks", Role::Packed, &["n", "bytes"], Elems::Only(Elem::U8))],
    ..DEFAULT
};

pub static WIDE_MATMUL: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.wide_matmul",
        doc: "`prim.matmul` in the operands' own type. It has native code for f64 and for integers of 32 and 64 bits.",
        attrs: &[EXTENTS, OFFSETS, STRIDE_LISTS],
        ..KERNEL
    },
    computes: Some(&prim::MATMUL),
    sizes: &["m", "depth", "n"],
    views: &[
        ViewDef::new("result", Role::Written, &["m", "n"], Elems::Any).with_dense_rows(),
        ViewDef::new("lhs", Role::Read, &["m", "depth"], Elems::Any),
        ViewDef::new("rhs", Role::Read, &["depth", "n"], Elems::Any),
    ],
    has_scratch: false,
    ..DEFAULT
};

const F32: Elems = Elems::Only(Elem::F32);
/// The axes of what a window slides over, and of the result.
pub const IMAGE: [&str; 4] = ["D", "H", "W", "C"];
const WINDOWS: [&str; 4] = ["OD", "OH", "OW", "n"];
/// A pool has all but the last two, and a convolution of integers all but the last.
const SLIDING: [AttrDef; 14] = {
    const fn size(name: &'static str) -> AttrDef {
        AttrDef::required(name, AttrKind::Dim)
    }
    let [taps, steps, dilations, before, after] = *Sliding::ATTRS else { unreachable!() };
    let ([d, h, w, c], flag) = ([size("D"), size("H"), size("W"), size("C")], nn::DEPTHWISE.def());
    [EXTENTS, OFFSETS, STRIDE_LISTS, d, h, w, c, taps, steps, dilations, before, after, DEPTH, flag]
};

pub static CONV: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.conv",
        doc: "`nn.conv` over three spatial axes, with an epilogue as for `loop.matmul`. It has native code for one `w`.",
        attrs: &SLIDING,
        regions: 1,
        ..KERNEL
    },
    computes: Some(&nn::CONV),
    sizes: &["OD", "OH", "OW", "n", "D", "H", "W", "C", "depth"],
    views: &[ViewDef::new("x", Role::Read, &IMAGE, F32).with_dense_rows()],
    side: &[ViewDef::new("w", Role::Packed, &["depth", "n"], Elems::WidenedToF32)],
    ..DEFAULT
};

pub static INT_CONV: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.int_conv",
        doc: "As `loop.conv`, for `quant.int_conv`.",
        attrs: SLIDING.split_at(13).0,
        regions: 1,
        ..KERNEL
    },
    computes: Some(&quant::INT_CONV),
    sizes: CONV.sizes,
    views: &[
        ViewDef::new("x", Role::Read, &IMAGE, Elems::Bytes).with_dense_rows(),
        ViewDef::new("x_zero", Role::Read, &[UNIT_AXIS], Elems::Bytes).unbatched(),
    ],
    side: &[
        ViewDef::new("w", Role::Packed, &["depth", "n"], Elems::Bytes),
        ViewDef::new("w_zero", Role::Read, &[UNIT_AXIS, "n"], Elems::Bytes),
    ],
    accumulator: Elem::I32,
    ..DEFAULT
};

pub static MAX_POOL: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.max_pool",
        doc: "`nn.max_pool` over three spatial axes.",
        attrs: SLIDING.split_at(12).0,
        ..KERNEL
    },
    computes: Some(&nn::MAX_POOL),
    sizes: CONV.sizes.split_at(8).0,
    views: &[
        ViewDef::new("result", Role::Written, &WINDOWS, F32).with_dense_rows(),
        ViewDef::new("x", Role::Read, &IMAGE, F32).with_dense_rows(),
    ],
    has_scratch: false,
    ..DEFAULT
};

const RESULT: ViewDef = ViewDef::new("result", Role::Written, &["S", "E"], F32).with_dense_rows();
const Q: ViewDef = ViewDef::new("q", Role::Read, &["S", "D"], F32).with_dense_rows();
const K: ViewDef = ViewDef::new("k", Role::Read, &["T", "D"], F32).with_dense_rows();
const V: ViewDef = ViewDef::new("v", Role::Read, &["T", "E"], F32).with_dense_rows();
const SINK: ViewDef = ViewDef::new("sink", Role::Read, &["S", UNIT_AXIS], F32)
    .counted(|attrs| usize::from(attrs.flag("sink"))..=usize::from(attrs.flag("sink")));
const PRESENT: ViewDef =
    ViewDef::new("", Role::Read, &[], Elems::Only(Elem::Bool)).with_dense_rows().unbatched();

pub static ATTENTION: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.attention",
        doc: "`nn.attention` in blocks. Query heads share a key head by a stride of 0.",
        attrs: &[EXTENTS, OFFSETS, STRIDE_LISTS, Attention::SCALE, Attention::CAUSAL, Attention::ZERO_ROWS],
        ..KERNEL
    },
    computes: Some(&nn::ATTENTION),
    sizes: &["S", "T", "D", "E"],
    views: &[
        RESULT,
        Q,
        K,
        V,
        ViewDef::new("bias", Role::Read, &["S", "T"], F32).with_dense_rows().counted(|_| 0..=1),
        ViewDef::new("keep", Role::Read, &["S", "T"], Elems::Only(Elem::Bool))
            .with_dense_rows()
            .counted(|_| 0..=1),
    ],
    ..DEFAULT
};

pub static SCORED_ATTENTION: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.scored_attention",
        doc: "As `loop.attention`. Its body runs over the batch, `S` and `T`, and yields the score of each scaled \
              product. It is not run where it is sure to hide a score.",
        attrs: &[
            EXTENTS,
            OFFSETS,
            STRIDE_LISTS,
            Attention::SCALE,
            Attention::CAUSAL,
            Attention::ZERO_ROWS,
            Attention::SINK,
        ],
        ..SCORED_KERNEL
    },
    views: &[RESULT, Q, K, V, SINK],
    computes: Some(&nn::ATTENTION),
    sizes: ATTENTION.sizes,
    ..DEFAULT
};

pub static POINTWISE_ATTENTION: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.pointwise_attention",
        doc: "As `loop.scored_attention`, for `nn.pointwise_attention`.",
        attrs: &[EXTENTS, OFFSETS, STRIDE_LISTS, Attention::SCALE],
        ..SCORED_KERNEL
    },
    views: &[RESULT, Q, K, V],
    computes: Some(&nn::POINTWISE_ATTENTION),
    sizes: ATTENTION.sizes,
    ..DEFAULT
};

pub static PACKED_ATTENTION: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.packed_attention",
        doc: "As `loop.scored_attention`, for `nn.packed_attention`. Its body runs over `B` too, and `queries` and \
              `keys` have no batch axes.",
        attrs: &[
            EXTENTS,
            AttrDef::required("N", AttrKind::Dim),
            AttrDef::required("M", AttrKind::Dim),
            OFFSETS,
            STRIDE_LISTS,
            Attention::SCALE,
            Attention::CAUSAL,
            Attention::ZERO_ROWS,
            Attention::SINK,
        ],
        ..SCORED_KERNEL
    },
    views: &[
        ViewDef { axes: &["N", "E"], ..RESULT },
        ViewDef { axes: &["N", "D"], ..Q },
        ViewDef { axes: &["M", "D"], ..K },
        ViewDef { axes: &["M", "E"], ..V },
        ViewDef { name: "queries", axes: &["B", "S"], ..PRESENT },
        ViewDef { name: "keys", axes: &["B", "T"], ..PRESENT },
        ViewDef { axes: &["B", "S", UNIT_AXIS], ..SINK },
    ],
    computes: Some(&nn::PACKED_ATTENTION),
    sizes: &["B", "S", "T", "D", "E", "N", "M"],
    ..DEFAULT
};

pub static TOP_K: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.top_k",
        doc: "`prim.top_k` in one pass over each row.",
        attrs: &[EXTENTS, OFFSETS, STRIDE_LISTS, TopK::ATTRS[0], TopK::ATTRS[1]],
        ..KERNEL
    },
    computes: Some(&prim::TOP_K),
    sizes: &["n", "k"],
    views: &[
        ViewDef::new("values", Role::Written, &["k"], Elems::Any),
        ViewDef::new("indices", Role::Written, &["k"], Elems::Only(Elem::I64)),
        ViewDef::new("x", Role::Read, &["n"], Elems::Any),
    ],
    ..DEFAULT
};

pub static REPEAT: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.repeat",
        doc: "`prim.broadcast` along the last axis. It has native code for dense elements of 4 bytes.",
        attrs: &[EXTENTS, OFFSETS, STRIDE_LISTS],
        ..KERNEL
    },
    computes: Some(&prim::BROADCAST),
    sizes: &["n", "times"],
    views: &[
        ViewDef::new("result", Role::Written, &["n", "times"], Elems::Any).with_dense_rows(),
        ViewDef::new("x", Role::Read, &["n", UNIT_AXIS], Elems::Any),
    ],
    has_scratch: false,
    ..DEFAULT
};

const CALLEE: [AttrDef; 2] =
    [AttrDef::required("op", AttrKind::Str), AttrDef::optional("attrs", AttrKind::Any)];

/// Whether [`DOWN_COLUMNS`] has native code for a reduction of this type.
pub fn folds_columns(elem: Elem) -> bool {
    matches!(elem, Elem::F32 | Elem::F64 | Elem::I32 | Elem::I64)
}

pub static DOWN_COLUMNS: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.down_columns",
        doc: "As `loop.call`, a row at a time. It has native code for `prim.cumsum` and the reductions of f32, f64, \
              i32 and i64, along the axis before the last.",
        attrs: &[EXTENTS, OFFSETS, STRIDE_LISTS, CALLEE[0], CALLEE[1]],
        ..KERNEL
    },
    sizes: &["rows", "kept", "n"],
    views: &[
        ViewDef::new("result", Role::Written, &["kept", "n"], Elems::Any).with_dense_rows(),
        ViewDef::new("x", Role::Read, &["rows", "n"], Elems::Any).with_dense_rows(),
    ],
    has_scratch: false,
    ..DEFAULT
};

pub static CALL: KernelDef = KernelDef {
    op: OpDef {
        name: "loop.call",
        doc: "Computes the primitive `op` by its own definition. `attrs` lists its attributes as name, value, ... \
              If it has several results, `results` says how many.",
        attrs: &[CALLEE[0], CALLEE[1], AttrDef::optional("results", AttrKind::Index)],
        ..KERNEL
    },
    views: &[
        ViewDef::new("result", Role::Written, &[], Elems::Any).counted(|attrs| {
            let results = attrs.get("results").and_then(Attr::as_index).unwrap_or(1);
            results..=results
        }),
        ViewDef::new("operands", Role::Read, &[], Elems::Any).counted(|_| 0..=usize::MAX),
    ],
    has_scratch: false,
    ..DEFAULT
};

/// The attributes of a `loop.call` of `kind`.
pub fn call_attrs(kind: OpKind, attrs: &Attrs, results: usize) -> Attrs {
    let list = Attr::list(attrs.iter().flat_map(|(name, value)| [name.into(), value.clone()]));
    attrs! { op: kind.name }
        .with_optional("attrs", (!attrs.is_empty()).then_some(list))
        .with_optional("results", (results != 1).then_some(results))
}

/// The primitive that a `loop.call` names, and its attributes.
pub fn callee(attrs: &Attrs) -> Result<(OpKind, Attrs), String> {
    let name = attrs.str("op");
    let kind = prim::DIALECT.ops().find(|kind| kind.name == name && kind.is_primitive());
    let kind = kind.ok_or_else(|| format!("expected the name of a primitive, found {name:?}"))?;
    let list = attrs.get("attrs").map_or(Some(&[][..]), Attr::as_list);
    let entry = |pair: &[Attr]| {
        let def = kind.attrs.iter().find(|def| Some(def.name) == pair[0].as_str())?;
        Some((def.name, pair.get(1)?.clone()))
    };
    match list.and_then(|list| list.chunks(2).map(entry).collect()) {
        Some(attrs) => Ok((kind, attrs)),
        None => Err(format!("expected `attrs` to list attributes of {name} as name, value, ...")),
    }
}

//! What a kernel is. Its text, checks, bounds, lifetimes, meaning and manual entry all follow from one [`KernelDef`].

use std::fmt;
use std::ops::RangeInclusive;
use std::slice::Chunks;

use eggfuse_ir::{Attr, Attrs, Dim, Elem, Form, Instance, OpDef, OpKind, Shape, Type};

use super::{Access, Body, BufferId, Buffers, View, kernels};

/// The most sides that one call has.
pub const MAX_SIDES: usize = 4;
/// Among the axes of a view, one of size 1.
pub const UNIT_AXIS: &str = "1";

/// Hand-written code that computes a tensor op on views of buffers, for each index of some batch axes.
pub struct KernelDef {
    /// Its name and attributes. If there are sides, its region is an epilogue: the op is computed once for each,
    /// and the region gets those results at each point of `extents`. Any other region is a score body.
    pub op: OpDef,
    /// The op whose operands are the views that it reads, and whose results are those that it writes.
    /// `None` if each call names a primitive.
    pub computes: Option<OpKind>,
    /// Each is an attribute, or else one of the `extents` that follow the batch axes.
    pub sizes: &'static [&'static str],
    pub views: &'static [ViewDef],
    /// The views of one *side*, if it has an epilogue. One to [`MAX_SIDES`] sides follow `views`, and share them.
    pub side: &'static [ViewDef],
    /// The type of the result for each side.
    pub accumulator: Elem,
    /// Whether it needs working memory in the arena.
    pub has_scratch: bool,
}

/// One kind of operand.
pub struct ViewDef {
    pub name: &'static str,
    pub role: Role,
    /// The sizes that it ranges over after the batch axes. With none, it is a whole buffer in its declared shape.
    pub axes: &'static [&'static str],
    pub elems: Elems,
    /// Whether it has the batch axes. If not, it is the same for every index of them.
    pub is_batched: bool,
    /// Whether its last stride must be 1.
    pub has_dense_rows: bool,
    /// How many of them a call with these attributes may have. It takes as many as it can.
    pub count: fn(&Attrs) -> RangeInclusive<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Read,
    /// Read; and if it is one constant matrix, from a copy that is packed at load.
    Packed,
    Written,
}

/// The element types that a view may have.
#[derive(Clone, Copy)]
pub enum Elems {
    Any,
    Only(Elem),
    /// f32, or a 16-bit float that is read as one.
    WidenedToF32,
    /// Integers of 8 bits.
    Bytes,
}

/// A step that runs a kernel.
#[derive(Clone, Debug)]
pub struct KernelCall {
    pub def: &'static KernelDef,
    /// The batch axes, and then the sizes that are not attributes.
    pub extents: Shape,
    /// Apart from the extents, offsets and strides.
    pub attrs: Attrs,
    pub views: Vec<View>,
    pub epilogue: Option<Body>,
    pub score: Option<Body>,
    pub scratch: Option<BufferId>,
}

/// A tensor op, on views that stand for tensors.
pub struct Computation {
    pub kind: OpKind,
    pub attrs: Attrs,
    pub operands: Vec<(View, Type)>,
    /// A result with no view goes to the epilogue.
    pub results: Vec<(Option<View>, Type)>,
}

impl Computation {
    pub fn instance(&self) -> Instance<'_> {
        let operands = self.operands.iter().map(|(_, ty)| ty).collect();
        let results = self.results.iter().map(|(_, ty)| ty).collect();
        Instance { kind: self.kind, attrs: &self.attrs, operands, results }
    }
}

impl KernelDef {
    /// The kernel whose op is `kind`.
    pub fn of(kind: OpKind) -> Option<&'static KernelDef> {
        kernels::ALL.into_iter().find(|def| def.op == *kind)
    }

    /// The kernel that computes the tensor op `kind`.
    pub fn computing(kind: OpKind) -> Option<&'static KernelDef> {
        kernels::ALL.into_iter().find(|def| def.computes == Some(kind))
    }

    pub fn has_epilogue(&self) -> bool {
        !self.side.is_empty()
    }

    /// Whether it is a product of `m` rows, whose sides may share them.
    pub fn has_matrix_sides(&self) -> bool {
        self.has_epilogue() && self.sizes.contains(&"m")
    }

    pub fn has_score(&self) -> bool {
        self.op.regions > 0 && !self.has_epilogue()
    }

    /// The sizes that end `extents`.
    pub fn extent_names(&self) -> impl Iterator<Item = &'static str> {
        self.sizes.iter().copied().filter(|size| self.op.attrs.iter().all(|attr| attr.name != *size))
    }

    /// The kind of each view of a call that has as many as it may.
    pub fn view_defs(&self, attrs: &Attrs) -> impl Iterator<Item = &'static ViewDef> {
        let shared = self.views.iter().flat_map(|def| std::iter::repeat_n(def, *(def.count)(attrs).end()));
        shared.chain(std::iter::repeat_n(self.side, MAX_SIDES).flatten())
    }
}

impl ViewDef {
    pub const fn new(name: &'static str, role: Role, axes: &'static [&'static str], elems: Elems) -> ViewDef {
        ViewDef { name, role, axes, elems, is_batched: true, has_dense_rows: false, count: |_| 1..=1 }
    }

    pub const fn with_dense_rows(self) -> ViewDef {
        ViewDef { has_dense_rows: true, ..self }
    }

    pub const fn unbatched(self) -> ViewDef {
        ViewDef { is_batched: false, ..self }
    }

    pub const fn counted(self, count: fn(&Attrs) -> RangeInclusive<usize>) -> ViewDef {
        ViewDef { count, ..self }
    }
}

impl Elems {
    /// The type that the kernel sees in a buffer of `stored`, if it takes such a buffer.
    pub fn seen(self, stored: Elem) -> Option<Elem> {
        match self {
            Elems::Any => Some(stored),
            Elems::Only(elem) => (stored == elem).then_some(elem),
            Elems::WidenedToF32 => (stored.widened() == Elem::F32).then_some(Elem::F32),
            Elems::Bytes => matches!(stored, Elem::I8 | Elem::U8).then_some(stored),
        }
    }
}

impl KernelCall {
    /// A call whose sizes are those of its views, each of which comes with the shape that it ranges over. Any others are
    /// among `extents`.
    pub fn new(
        def: &'static KernelDef,
        attrs: Attrs,
        views: Vec<(View, Shape)>,
        extents: &[Dim],
    ) -> KernelCall {
        let mut call = KernelCall {
            def,
            extents: Shape::new(),
            attrs,
            views: Vec::new(),
            epilogue: None,
            score: None,
            scratch: None,
        };
        let mut sizes = Vec::new();
        for ((mut view, shape), view_def) in views.into_iter().zip(def.view_defs(&call.attrs)) {
            if !view_def.axes.is_empty() {
                let (batch, own) = shape.split_at(shape.len() - view_def.axes.len());
                if view_def.is_batched {
                    call.extents = batch.into();
                }
                sizes.extend(view_def.axes.iter().copied().zip(own.iter().cloned()));
            }
            // A row of one element has stride 0 everywhere else.
            if let Some(stride) = view.access.strides.last_mut().filter(|_| view_def.has_dense_rows) {
                *stride = Dim::ONE;
            }
            call.views.push(view);
        }
        let own = extents.iter().skip(call.extents.len()).cloned();
        sizes.extend(def.extent_names().zip(own));
        for name in def.sizes {
            let (_, size) = sizes.iter().find(|(axis, _)| axis == name).expect("a view has each size");
            if def.extent_names().any(|extent| extent == *name) {
                call.extents.push(size.clone());
            } else {
                call.attrs = call.attrs.with(name, size);
            }
        }
        call
    }

    pub fn is(&self, def: &KernelDef) -> bool {
        self.def.op == def.op
    }

    /// Whether two runs on the same operands may differ.
    pub fn has_effects(&self) -> bool {
        self.def.computes.is_none() && kernels::callee(&self.attrs).is_ok_and(|(kind, _)| kind.has_effects)
    }

    pub fn batch(&self) -> &[Dim] {
        &self.extents[..self.extents.len() - self.def.extent_names().count()]
    }

    /// One of [`KernelDef::sizes`].
    pub fn size(&self, name: &str) -> &Dim {
        match self.def.extent_names().position(|extent| extent == name) {
            Some(index) => &self.extents[self.batch().len() + index],
            None => self.attrs.get(name).and_then(Attr::as_dim).expect("a size is an extent or an attribute"),
        }
    }

    /// The batch axes, and then the sizes in `names`.
    pub fn shape(&self, names: &[&str]) -> Shape {
        let size = |&name: &&str| if name == UNIT_AXIS { Dim::ONE } else { self.size(name).clone() };
        self.batch().iter().cloned().chain(names.iter().map(size)).collect()
    }

    /// What a view of this kind ranges over.
    pub fn shape_of(&self, view: &ViewDef) -> Shape {
        self.shape(view.axes)[if view.is_batched { 0 } else { self.batch().len() }..].into()
    }

    pub fn operands(&self) -> impl Iterator<Item = (&'static ViewDef, &View)> {
        self.def.view_defs(&self.attrs).zip(&self.views)
    }

    /// The views of each side. An epilogue has an accumulator for each.
    pub fn sides(&self) -> Chunks<'_, View> {
        let first = if self.def.side.is_empty() { self.views.len() } else { self.def.views.len() };
        self.views[first..].chunks(self.def.side.len().max(1))
    }

    /// What a call of one width means: one op, or with an epilogue one for each side.
    pub fn computations(&self, buffers: &Buffers) -> Result<Vec<Computation>, String> {
        let (kind, attrs) = match self.def.computes {
            Some(kind) => {
                (kind, self.attrs.filtered(|name, _| kind.attrs.iter().any(|def| def.name == name)))
            }
            None => kernels::callee(&self.attrs)?,
        };
        let (mut operands, mut results) = (Vec::new(), Vec::new());
        for (def, view) in self.operands() {
            let declared = &buffers[view.buffer].ty;
            let Some(elem) = def.elems.seen(declared.elem()) else {
                return Err(format!("expected `{}` to hold {}, found {declared}", def.name, def.elems));
            };
            let (view, ty) = match def.axes {
                [] => {
                    let access = Access::contiguous(declared.shape());
                    (View { buffer: view.buffer, access }, declared.with_form(Form::Tensor))
                }
                _ => (view.clone(), Type::tensor(elem, self.shape_of(def))),
            };
            match def.role {
                Role::Written => results.push((Some(view), ty)),
                Role::Read | Role::Packed => operands.push((view, ty)),
            }
        }
        if !self.def.has_epilogue() {
            return Ok(vec![Computation { kind, attrs, operands, results }]);
        }
        let (shared, sides) = operands.split_at(self.def.views.len());
        let computation = |side| Computation {
            kind,
            attrs: attrs.clone(),
            operands: [shared, side].concat(),
            results: vec![(None, Type::tensor(self.def.accumulator, &self.extents))],
        };
        Ok(sides.chunks(self.def.side.len()).map(computation).collect())
    }
}

impl fmt::Debug for KernelDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.op.fmt(f)
    }
}

/// The name, marked as in a signature.
impl fmt::Display for ViewDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = match (self.count)(&Attrs::default()).into_inner() {
            (1, 1) => "",
            (0, 0 | 1) => "?",
            _ => "...",
        };
        write!(f, "{}{mark}", self.name)
    }
}

impl fmt::Display for Elems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Elems::Any => f.write_str("any type"),
            Elems::Only(elem) => elem.fmt(f),
            Elems::WidenedToF32 => f.write_str("f32, f16 or bf16"),
            Elems::Bytes => f.write_str("i8 or ui8"),
        }
    }
}

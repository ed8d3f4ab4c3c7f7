//! The declaration of an op: one table entry that feeds the parser, builder, verifier, evaluator, passes and docs.

use std::any::Any;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::panic::RefUnwindSafe;

use smallvec::SmallVec;

use crate::{
    Attr, Attrs, Bindings, Builder, Form, Function, Indexing, Instance, Result, TensorMut, TensorRef, Type,
    Value, Values,
};

pub type Types = SmallVec<[Type; 1]>;
pub type OpKind = &'static OpDef;

/// Checks an op and gives its result types. Operand counts and attribute kinds are checked beforehand.
pub type InferFn = fn(&Infer<'_>) -> Result<Types, String>;
/// Computes a primitive's results, writing every element.
pub type EvalFn = fn(&Eval<'_>, &mut [TensorMut<'_>]) -> Result<()>;
/// Builds a composite's results from simpler ops, which may be composites too.
pub type MeansFn = fn(&mut Builder<'_>, &[Value], &Attrs) -> Result<Values>;
/// Gives the op that a text declares in terms of the dialects' ops, and of those that were declared before it.
pub type DeclareFn = fn(&str, &[OpKind]) -> Result<OpKind, String>;

pub struct Dialect {
    pub name: &'static str,
    pub doc: &'static str,
    /// The ops, grouped by topic.
    pub tables: &'static [&'static [OpKind]],
    /// If users may declare more ops of its sort.
    pub declare: Option<DeclareFn>,
}

impl Dialect {
    pub fn ops(&self) -> impl Iterator<Item = OpKind> {
        self.tables.iter().flat_map(|table| table.iter().copied())
    }
}

pub struct OpDef {
    /// With its dialect: `prim.add`.
    pub name: &'static str,
    pub doc: &'static str,
    pub operands: &'static [OperandDef],
    pub attrs: &'static [AttrDef],
    pub regions: usize,
    /// The result types are part of what the op says, as for a cast, so whoever builds it declares them.
    pub declares_types: bool,
    /// It may not be removed, merged or moved, even if its results are unused.
    pub has_effects: bool,
    pub traits: &'static [Trait],
    pub infer: InferFn,
    /// Which elements it reads for each that it gives.
    pub indexing: fn(&Instance<'_>) -> Indexing,
    /// About how many additions a primitive takes as long as, at each of its [`Instance::points`].
    pub cost: usize,
    pub semantics: Semantics,
}

/// What a pass may assume of an op, so that it need not list the ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trait {
    /// Its value is in its attributes or in a file.
    Stored,
    /// Each element is a function of the operands' elements at its position, and cannot fail.
    Elementwise,
    /// Swapping its two operands changes no bit.
    Commutative,
    /// It combines the elements of one operand along its `axes`, which keep size 1.
    Reduction,
    /// The product of its operands, summed over the axes that its indexing map reduces.
    Contraction,
    /// It copies elements, to places that shapes and attributes alone decide.
    Layout,
    /// A layout op with one operand, whose memory the result may share.
    View,
    /// A view that holds each element exactly once.
    Permutation,
    /// From here on, its [`SYMBOL`](crate::SYMBOL) has the value of its operand.
    Binds,
}

pub enum Semantics {
    Eval(EvalFn),
    Means(MeansFn),
    /// A composite that a user has declared. Its result types are those of what it means.
    Declared(&'static dyn Declaration),
    /// Control flow, memory or files: whoever runs the op must know it.
    Structural,
}

/// It displays as the text that its dialect's [`DeclareFn`] reads.
pub trait Declaration: Any + fmt::Display + Sync + RefUnwindSafe {
    fn means(&self, b: &mut Builder<'_>, operands: &[Value], attrs: &Attrs) -> Result<Values>;

    /// The ops that the text names.
    fn uses(&self) -> Vec<OpKind>;
}

pub struct OperandDef {
    pub name: &'static str,
    pub arity: Arity,
}

/// Optional and variadic operands come last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    One,
    Optional,
    Variadic,
}

#[derive(Clone, Copy)]
pub struct AttrDef {
    pub name: &'static str,
    pub kind: AttrKind,
    pub required: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AttrKind {
    Bool,
    Int,
    /// An integer that is not negative, such as an axis.
    Index,
    Indices,
    /// An integer that may be symbolic.
    Dim,
    Dims,
    Symbol,
    Float,
    Str,
    OneOf(&'static [&'static str]),
    Bytes,
    /// Checked by the op's own inference.
    Any,
}

/// What inference sees of an op.
pub struct Infer<'a> {
    pub operands: &'a [Type],
    pub attrs: &'a Attrs,
    /// The result types as written; only for ops that declare them.
    pub declared: &'a [Type],
    /// The argument types and the yielded types of each region.
    pub regions: &'a [(Types, Types)],
}

/// What evaluation sees of an op. The shapes have passed inference.
pub struct Eval<'a> {
    pub operands: &'a [TensorRef<'a>],
    pub attrs: &'a Attrs,
    pub bindings: &'a Bindings,
}

impl OpDef {
    /// The fields that most declarations leave alone.
    pub const DEFAULT: OpDef = OpDef {
        name: "",
        doc: "",
        operands: &[],
        attrs: &[],
        regions: 0,
        declares_types: false,
        has_effects: false,
        traits: &[],
        infer: |op| Ok(op.declared.into()),
        indexing: Indexing::unknown,
        cost: 0,
        semantics: Semantics::Structural,
    };

    pub fn has(&self, property: Trait) -> bool {
        self.traits.contains(&property)
    }

    pub fn is_primitive(&self) -> bool {
        matches!(self.semantics, Semantics::Eval(_))
    }

    pub fn is_composite(&self) -> bool {
        matches!(self.semantics, Semantics::Means(_) | Semantics::Declared(_))
    }

    pub fn is_declared(&self) -> bool {
        matches!(self.semantics, Semantics::Declared(_))
    }

    /// Builds what a composite means, in ops that may be composites too.
    pub fn means(&self, b: &mut Builder<'_>, operands: &[Value], attrs: &Attrs) -> Result<Values> {
        match self.semantics {
            Semantics::Means(means) => means(b, operands, attrs),
            Semantics::Declared(declaration) => declaration.means(b, operands, attrs),
            _ => Err(b.error(format!("{} is not a composite", self.name))),
        }
    }

    /// What a composite means, as a function of operands of these types.
    pub fn expansion(&self, operands: &[Type], attrs: &Attrs) -> Result<Function> {
        let mut function = Function::new(self.name);
        let params: Values = operands.iter().map(|ty| function.add_param("", ty.clone())).collect();
        for result in self.means(&mut Builder::new(&mut function), &params, attrs)? {
            function.add_output("", result);
        }
        Ok(function)
    }

    pub fn dialect(&self) -> &'static str {
        self.name.split_once('.').map_or("", |(dialect, _)| dialect)
    }

    /// The name without its dialect.
    pub fn mnemonic(&self) -> &'static str {
        self.name.split_once('.').map_or(self.name, |(_, mnemonic)| mnemonic)
    }

    /// What users call it: `gelu` for `nn.gelu`. A declared op keeps its domain, so that it clashes with no other.
    pub fn short_name(&self) -> &'static str {
        if self.is_declared() { self.name } else { self.mnemonic() }
    }

    /// An attribute as somebody wrote it, with an integer made a float where that is wanted.
    pub fn attribute(&self, name: &str, value: Attr) -> Result<(&'static str, Attr), String> {
        let Some(def) = self.attrs.iter().find(|def| def.name == name) else {
            let hint = crate::closest(name, self.attrs.iter().map(|def| def.name));
            return Err(format!("{}: unknown attribute `{name}`{hint}", self.name));
        };
        Ok(match value.as_int() {
            Some(integer) if def.kind == AttrKind::Float => (def.name, Attr::from(integer as f64)),
            _ => (def.name, value),
        })
    }

    /// The one check of an op's signature: operand count, attributes, inference and size limits.
    pub fn result_types(&self, op: &Infer<'_>) -> Result<Types> {
        let types = || -> Result<Types> {
            self.check_signature(op)?;
            let types = self.inferred(op)?;
            types.iter().try_for_each(Type::check_limits)?;
            Ok(types)
        };
        types().map_err(|error| error.within(self.name))
    }

    fn inferred(&self, op: &Infer<'_>) -> Result<Types> {
        if !self.is_declared() {
            return Ok((self.infer)(op)?);
        }
        let expansion = self.expansion(op.tensors()?, op.attrs);
        // The place is the op's own, and not one in its expansion.
        let expansion =
            expansion.map_err(|error| crate::Diagnostic::new(error.cause, error.into_message()))?;
        Ok(expansion.types(&expansion.body().yields))
    }

    fn check_signature(&self, op: &Infer<'_>) -> Result<(), String> {
        let least = self.operands.iter().filter(|operand| operand.arity == Arity::One).count();
        let variadic = self.operands.iter().any(|operand| operand.arity == Arity::Variadic);
        let found = op.operands.len();
        if found < least || (found > self.operands.len() && !variadic) {
            let names: Vec<_> = self.operands.iter().map(OperandDef::to_string).collect();
            return Err(format!("expected the operands ({}), found {found}", names.join(", ")));
        }
        if op.regions.len() != self.regions {
            return Err(format!("expected {} regions, found {}", self.regions, op.regions.len()));
        }
        self.check_attrs(op.attrs)
    }

    /// Checks that the attributes are those that the op declares, and of their kinds.
    pub fn check_attrs(&self, attrs: &Attrs) -> Result<(), String> {
        for def in self.attrs {
            match attrs.get(def.name) {
                None if def.required => return Err(format!("expected the attribute `{}`", def.name)),
                Some(value) if !def.kind.accepts(value) => {
                    return Err(format!("expected the attribute `{}` to be {}", def.name, def.kind));
                }
                _ => {}
            }
        }
        match attrs.iter().find(|(name, _)| self.attrs.iter().all(|def| def.name != *name)) {
            Some((name, _)) => Err(format!("unknown attribute `{name}`")),
            None => Ok(()),
        }
    }
}

impl OperandDef {
    pub const fn one(name: &'static str) -> OperandDef {
        OperandDef { name, arity: Arity::One }
    }

    pub const fn optional(name: &'static str) -> OperandDef {
        OperandDef { name, arity: Arity::Optional }
    }

    pub const fn variadic(name: &'static str) -> OperandDef {
        OperandDef { name, arity: Arity::Variadic }
    }
}

impl AttrDef {
    pub const fn required(name: &'static str, kind: AttrKind) -> AttrDef {
        AttrDef { name, kind, required: true }
    }

    pub const fn optional(name: &'static str, kind: AttrKind) -> AttrDef {
        AttrDef { name, kind, required: false }
    }
}

impl AttrKind {
    fn accepts(self, attr: &Attr) -> bool {
        match self {
            AttrKind::Bool => matches!(attr, Attr::Bool(_)),
            AttrKind::Int => attr.as_int().is_some(),
            AttrKind::Index => attr.as_index().is_some(),
            AttrKind::Indices => attr.as_indices().is_some(),
            AttrKind::Dim => attr.as_dim().is_some(),
            AttrKind::Dims => attr.as_dims().is_some(),
            AttrKind::Symbol => attr.as_dim().is_some_and(|dim| dim.as_symbol().is_some()),
            AttrKind::Float => attr.as_float().is_some(),
            AttrKind::Str => attr.as_str().is_some(),
            AttrKind::OneOf(choices) => attr.as_str().is_some_and(|text| choices.contains(&text)),
            AttrKind::Bytes => matches!(attr, Attr::Bytes(_)),
            AttrKind::Any => true,
        }
    }
}

impl Infer<'_> {
    /// Operand `index`, which must be a ranked tensor.
    pub fn tensor(&self, index: usize) -> Result<&Type, String> {
        self.operand(index, Form::Tensor, "a ranked tensor")
    }

    /// The operands, which must all be ranked tensors.
    pub fn tensors(&self) -> Result<&[Type], String> {
        (0..self.operands.len()).try_for_each(|index| self.tensor(index).map(drop))?;
        Ok(self.operands)
    }

    /// Operand `index`, which must be a buffer.
    pub fn buffer(&self, index: usize) -> Result<&Type, String> {
        self.operand(index, Form::Buffer, "a buffer")
    }

    fn operand(&self, index: usize, form: Form, expected: &str) -> Result<&Type, String> {
        match self.operands.get(index) {
            Some(ty) if ty.form() == form => Ok(ty),
            Some(ty) => Err(format!("expected operand {index} to be {expected}, found {ty}")),
            None => Err(format!("expected operand {index} to be {expected}, found nothing")),
        }
    }

    /// The one declared result type, which must have one of `forms`.
    pub fn declared(&self, forms: &[Form]) -> Result<&Type, String> {
        match self.declared {
            [ty] if forms.contains(&ty.form()) => Ok(ty),
            [ty] => Err(format!("cannot produce {ty}")),
            types => Err(format!("expected 1 result, found {}", types.len())),
        }
    }
}

impl fmt::Display for OperandDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.arity {
            Arity::One => "",
            Arity::Optional => "?",
            Arity::Variadic => "...",
        };
        write!(f, "{}{suffix}", self.name)
    }
}

impl fmt::Display for AttrKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            AttrKind::Bool => "true or false",
            AttrKind::Int => "an integer",
            AttrKind::Index => "a non-negative integer",
            AttrKind::Indices => "a list of non-negative integers",
            AttrKind::Dim => "a dimension",
            AttrKind::Dims => "a list of dimensions",
            AttrKind::Symbol => "a symbol",
            AttrKind::Float => "a float",
            AttrKind::Str => "a string",
            AttrKind::OneOf(choices) => return write!(f, "one of {choices:?}"),
            AttrKind::Bytes => "bytes",
            AttrKind::Any => "any value",
        })
    }
}

// Each op is declared once, so its address is its identity; its name gives an order that is the same in every run.
impl PartialEq for OpDef {
    fn eq(&self, other: &OpDef) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for OpDef {}

impl PartialOrd for OpDef {
    fn partial_cmp(&self, other: &OpDef) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for OpDef {
    fn cmp(&self, other: &OpDef) -> Ordering {
        self.name.cmp(other.name)
    }
}

impl Hash for OpDef {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for OpDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

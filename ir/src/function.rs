//! Modules, functions, and the arenas that hold their operations, values and regions.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::{Attr, Attrs, Guard, Location, OpKind, Semantics, Symbol, Type, Types};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "%");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OpId(u32);
entity_impl!(OpId, "op");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RegionId(u32);
entity_impl!(RegionId, "region");

pub type Values = SmallVec<[Value; 4]>;

#[derive(Clone, Debug, Default)]
pub struct Module {
    /// What an importer wants back at export, such as a model's metadata. Passes leave it alone.
    pub attrs: IndexMap<String, Attr>,
    pub functions: Vec<Function>,
}

impl Module {
    /// The text of each declared op that its functions need, in an order in which they can be read.
    pub(crate) fn declarations(&self) -> Vec<String> {
        let mut declared = IndexSet::new();
        self.functions.iter().for_each(|function| function.add_declared_ops(&mut declared));
        let text = |kind: OpKind| match kind.semantics {
            Semantics::Declared(declaration) => Some(declaration.to_string()),
            _ => None,
        };
        declared.into_iter().filter_map(text).collect()
    }

    /// The function to run: `@main`, or else the first.
    pub fn entry(&self) -> Option<&Function> {
        self.functions.iter().find(|function| &*function.name == "main").or(self.functions.first())
    }
}

impl From<Function> for Module {
    fn from(function: Function) -> Module {
        Module { attrs: IndexMap::new(), functions: vec![function] }
    }
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub kind: OpKind,
    pub operands: Values,
    pub results: Values,
    pub attrs: Attrs,
    pub regions: SmallVec<[RegionId; 2]>,
    pub loc: Location,
}

impl Operation {
    pub fn is(&self, kind: OpKind) -> bool {
        self.kind == kind
    }

    /// The result of an op that has exactly one.
    pub fn result(&self) -> Value {
        self.results[0]
    }
}

/// A single block of operations in execution order. It may use the values of enclosing regions.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub args: Vec<Value>,
    pub ops: Vec<OpId>,
    /// What `return` or `yield` hands back.
    pub yields: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Definition {
    Argument(RegionId),
    Result(OpId),
}

/// How callers see an argument of the function's body.
#[derive(Clone, Debug)]
pub struct Param {
    pub name: Arc<str>,
    /// A symbol that takes the value of this one-element integer or boolean argument.
    pub binds: Option<Symbol>,
    /// The value that it has if a caller gives none. The dialect of constants says how it is written.
    pub default: Option<Attr>,
}

/// How callers see a value that the function's body yields.
#[derive(Clone, Debug)]
pub struct Output {
    pub name: Arc<str>,
    /// The parameter whose memory this output updates in place.
    pub tied: Option<usize>,
}

/// A function in SSA form. Its arenas only grow: an op is alive while some region lists it.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: Arc<str>,
    pub loc: Location,
    pub params: Vec<Param>,
    pub outputs: Vec<Output>,
    pub guards: IndexSet<Guard>,
    ops: PrimaryMap<OpId, Operation>,
    values: PrimaryMap<Value, (Type, Definition)>,
    value_names: SecondaryMap<Value, Option<Arc<str>>>,
    regions: PrimaryMap<RegionId, Region>,
}

impl Function {
    pub const BODY: RegionId = RegionId(0);

    pub fn new(name: impl Into<Arc<str>>) -> Function {
        Function {
            name: name.into(),
            loc: Location::Unknown,
            params: Vec::new(),
            outputs: Vec::new(),
            guards: IndexSet::new(),
            ops: PrimaryMap::new(),
            values: PrimaryMap::new(),
            value_names: SecondaryMap::new(),
            regions: PrimaryMap::from_iter([Region::default()]),
        }
    }

    pub fn body(&self) -> &Region {
        &self[Function::BODY]
    }

    pub fn add_param(&mut self, name: impl Into<Arc<str>>, ty: Type) -> Value {
        self.params.push(Param { name: name.into(), binds: None, default: None });
        self.add_argument(Function::BODY, ty)
    }

    pub fn add_output(&mut self, name: impl Into<Arc<str>>, value: Value) {
        self.outputs.push(Output { name: name.into(), tied: None });
        self[Function::BODY].yields.push(value);
    }

    /// Adds a guard, unless it always holds or is there already.
    pub fn add_guard(&mut self, guard: Guard) {
        if !guard.is_trivial() {
            self.guards.insert(guard);
        }
    }

    pub fn add_region(&mut self) -> RegionId {
        self.regions.push(Region::default())
    }

    pub(crate) fn add_argument(&mut self, region: RegionId, ty: Type) -> Value {
        let value = self.values.push((ty, Definition::Argument(region)));
        self[region].args.push(value);
        value
    }

    /// Appends `op` to `region` with new results of `types`, unchecked. [`crate::Builder`] is the checked way.
    pub fn append(&mut self, region: RegionId, mut op: Operation, types: Types) -> OpId {
        let id = self.ops.next_key();
        op.results = types.into_iter().map(|ty| self.values.push((ty, Definition::Result(id)))).collect();
        self[region].ops.push(id);
        self.ops.push(op)
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value].0
    }

    pub fn types(&self, values: &[Value]) -> Types {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    /// The argument types and yielded types of each region, as inference wants them.
    pub(crate) fn region_types(&self, regions: &[RegionId]) -> Vec<(Types, Types)> {
        regions
            .iter()
            .map(|&region| (self.types(&self[region].args), self.types(&self[region].yields)))
            .collect()
    }

    /// Each parameter with its type.
    pub fn typed_params(&self) -> impl ExactSizeIterator<Item = (&Param, &Type)> {
        self.params.iter().zip(&self.body().args).map(|(param, &value)| (param, self.ty(value)))
    }

    /// Each output with its type.
    pub fn typed_outputs(&self) -> impl ExactSizeIterator<Item = (&Output, &Type)> {
        self.outputs.iter().zip(&self.body().yields).map(|(output, &value)| (output, self.ty(value)))
    }

    /// What an imported model calls `value`. A value that replaces it inherits the name. IR text does not show it.
    pub fn name_of(&self, value: Value) -> Option<&Arc<str>> {
        self.value_names[value].as_ref()
    }

    /// A value that has a name keeps it.
    pub fn suggest_name(&mut self, value: Value, name: Arc<str>) {
        self.value_names[value].get_or_insert(name);
    }

    pub fn definition(&self, value: Value) -> Definition {
        self.values[value].1
    }

    /// The op that computes `value`; `None` for an argument.
    pub fn producer(&self, value: Value) -> Option<&Operation> {
        match self.definition(value) {
            Definition::Result(op) => Some(&self[op]),
            Definition::Argument(_) => None,
        }
    }

    /// Whether `op` only computes tensors from tensors, so that it may be moved, merged or replaced.
    pub fn is_pure_on_tensors(&self, op: &Operation) -> bool {
        let on_tensors = op.operands.iter().chain(&op.results).all(|&value| self.ty(value).is_tensor());
        on_tensors && !op.kind.has_effects && op.regions.is_empty()
    }

    /// The operations of one region, in order.
    pub fn ops(&self, region: RegionId) -> impl DoubleEndedIterator<Item = &Operation> {
        self[region].ops.iter().map(|&op| &self[op])
    }

    /// `region` and every region nested in it, outer ones first.
    pub fn regions_within(&self, region: RegionId) -> Vec<RegionId> {
        let mut regions = vec![region];
        let mut next = 0;
        while let Some(&region) = regions.get(next) {
            regions.extend(self.ops(region).flat_map(|op| &op.regions));
            next += 1;
        }
        regions
    }

    /// How often each value is an operand or is yielded. One that never is has no entry.
    pub fn use_counts(&self) -> FxHashMap<Value, usize> {
        let mut uses = FxHashMap::default();
        for region in self.regions_within(Function::BODY) {
            for &value in self.ops(region).flat_map(|op| &op.operands).chain(&self[region].yields) {
                *uses.entry(value).or_default() += 1;
            }
        }
        uses
    }

    /// Every live operation, region by region.
    pub fn all_ops(&self) -> impl Iterator<Item = &Operation> {
        self.regions_within(Function::BODY).into_iter().flat_map(|region| self.ops(region))
    }

    /// Adds the declared ops that it needs to `declared`, each after those that its own declaration uses.
    pub fn add_declared_ops(&self, declared: &mut IndexSet<OpKind>) {
        fn add(kind: OpKind, declared: &mut IndexSet<OpKind>) {
            if let Semantics::Declared(declaration) = kind.semantics
                && !declared.contains(kind)
            {
                declaration.uses().into_iter().for_each(|used| add(used, declared));
                declared.insert(kind);
            }
        }
        self.all_ops().for_each(|op| add(op.kind, declared));
    }

    /// Those of [`Function::uses_within`] that are defined outside `op`.
    pub fn captured_by(&self, op: &Operation) -> Values {
        let regions = op.regions.iter().flat_map(|&region| self.regions_within(region));
        let defined = |region| self.ops(region).flat_map(|op| &op.results).chain(&self[region].args);
        let own: FxHashSet<&Value> = regions.flat_map(defined).collect();
        self.uses_within(op).into_iter().filter(|value| !own.contains(value)).collect()
    }

    /// Each use of a value by `op`, by the ops nested in it and by their yields.
    pub fn uses_within(&self, op: &Operation) -> Values {
        let mut uses = op.operands.clone();
        for region in op.regions.iter().flat_map(|&region| self.regions_within(region)) {
            uses.extend(self.ops(region).flat_map(|op| &op.operands).chain(&self[region].yields).copied());
        }
        uses
    }
}

macro_rules! arena {
    ($($id:ty => $field:ident: $item:ty),*) => {$(
        impl Index<$id> for Function {
            type Output = $item;
            fn index(&self, id: $id) -> &$item {
                &self.$field[id]
            }
        }

        impl IndexMut<$id> for Function {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$field[id]
            }
        }
    )*};
}
arena!(OpId => ops: Operation, RegionId => regions: Region);

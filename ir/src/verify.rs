//! The verifier. It runs after parsing and after each pass, and holds a module to these invariants:
//!
//! - Functions have distinct names.
//! - An op or a region is listed in one place only, and regions nest at most [`MAX_REGION_DEPTH`] deep.
//! - A value is defined once, where it says it is, and before each use: earlier in the same region or in
//!   an enclosing one. An op's regions cannot see its results.
//! - Each op's [`crate::OpDef::result_types`] accepts it and gives exactly the types of its results.
//! - There is a parameter for each argument of the body and an output for each value it returns.
//! - Parameters have distinct names. One that `binds` a symbol is a single integer or boolean.
//! - A tied output has the type of its parameter, and no parameter is tied twice.
//! - Each symbol in a type, an attribute or a guard is bound: by a dimension of a parameter that is exactly
//!   that symbol, by `binds`, or by an earlier op that [binds](Trait::Binds) it. Such an op stands in the body itself,
//!   and its symbol is new. A guard may name any of them.
//! - Every type is within the limits of [`Type::check_limits`], and at most [`MAX_TENSOR_OPS`] ops give tensors.
//! - There are at most [`MAX_SYMBOLS`] symbols.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;

use crate::text::SymbolName;
use crate::{
    Definition, Diagnostic, Dim, Function, Infer, Location, Module, OpId, RegionId, Result, SYMBOL, Symbol,
    Trait, Type, Value,
};

/// Passes recurse over regions, so this bounds their use of the stack.
pub const MAX_REGION_DEPTH: usize = 64;
/// Far more than any model has, and few enough to compile in a few GiB.
const MAX_TENSOR_OPS: usize = 1 << 20;
/// A symbol's value is found by a scan, which is the quickest way among the few that models have.
pub const MAX_SYMBOLS: usize = 2048;

impl Module {
    pub fn verify(&self) -> Result<()> {
        let mut names = FxHashSet::default();
        for function in &self.functions {
            if !names.insert(&function.name) {
                return Err(Diagnostic::at(&function.loc, format!("@{} is already defined", function.name)));
            }
            function.verify()?;
        }
        Ok(())
    }
}

impl Function {
    pub fn verify(&self) -> Result<()> {
        check_params(self).and_then(|()| check_outputs(self)).map_err(at(&self.loc))?;
        let bound: FxHashSet<_> = self.symbols().into_iter().collect();
        if bound.len() + self.found_symbols().count() > MAX_SYMBOLS {
            let message = format!("the function has more symbols than the limit of {MAX_SYMBOLS}");
            return Err(Diagnostic::at(&self.loc, message));
        }
        let mut verifier = Verifier {
            function: self,
            bound,
            visible: EntitySet::new(),
            ops: EntitySet::new(),
            regions: EntitySet::new(),
        };
        verifier.region(Function::BODY, &self.loc, 0)?;
        for guard in &self.guards {
            verifier.dim(&guard.lhs).and_then(|()| verifier.dim(&guard.rhs)).map_err(at(&guard.loc))?;
        }
        let mut on_tensors =
            self.all_ops().filter(|op| op.results.iter().any(|&value| self.ty(value).is_tensor()));
        if let Some(op) = on_tensors.nth(MAX_TENSOR_OPS) {
            let message = format!("the function has more ops than the limit of {MAX_TENSOR_OPS}");
            return Err(Diagnostic::at(&op.loc, message));
        }
        Ok(())
    }
}

fn at(loc: &Location) -> impl Fn(String) -> Diagnostic {
    move |message| Diagnostic::at(loc, message)
}

fn check_params(function: &Function) -> Result<(), String> {
    let (params, args) = (function.params.len(), function.body().args.len());
    if params != args {
        return Err(format!("expected a parameter for each of the body's {args} arguments, found {params}"));
    }
    let mut names = FxHashSet::default();
    for (param, ty) in function.typed_params() {
        if !names.insert(&param.name) {
            return Err(format!("two parameters are named {:?}", param.name));
        }
        if param.binds.is_some() && (ty.elem().is_float() || ty.shape().iter().any(|dim| *dim != 1)) {
            let name = &param.name;
            return Err(format!(
                "expected {name:?}, which binds a symbol, to be one integer or boolean, found {ty}"
            ));
        }
    }
    Ok(())
}

fn check_outputs(function: &Function) -> Result<(), String> {
    let (outputs, yields) = (function.outputs.len(), function.body().yields.len());
    if outputs != yields {
        return Err(format!("expected an output for each of the {yields} returned values, found {outputs}"));
    }
    let mut tied = FxHashSet::default();
    for (output, ty) in function.typed_outputs() {
        let Some(index) = output.tied else { continue };
        let Some(param) = function.params.get(index) else {
            return Err(format!("the output {:?} is tied to a parameter that does not exist", output.name));
        };
        let (output, param) = (&output.name, &param.name);
        let expected = function.ty(function.body().args[index]);
        if ty != expected {
            return Err(format!(
                "expected the output {output:?}, tied to {param:?}, to be {expected}, found {ty}"
            ));
        }
        if !tied.insert(index) {
            return Err(format!("two outputs are tied to the parameter {param:?}"));
        }
    }
    Ok(())
}

struct Verifier<'a> {
    function: &'a Function,
    bound: FxHashSet<Symbol>,
    visible: EntitySet<Value>,
    /// The ops and regions met so far.
    ops: EntitySet<OpId>,
    regions: EntitySet<RegionId>,
}

impl Verifier<'_> {
    /// `loc` is that of the region's owner.
    fn region(&mut self, id: RegionId, loc: &Location, depth: usize) -> Result<()> {
        if depth > MAX_REGION_DEPTH {
            return Err(Diagnostic::at(
                loc,
                format!("regions nest deeper than the limit of {MAX_REGION_DEPTH}"),
            ));
        }
        if !self.regions.insert(id) {
            return Err(Diagnostic::at(loc, "a region belongs to two ops"));
        }
        let region = &self.function[id];
        self.define(&region.args, Definition::Argument(id)).map_err(|error| error.or_at(loc))?;
        region.ops.iter().try_for_each(|&op| self.op(op, depth))?;
        if let Some(index) = self.first_invisible(&region.yields) {
            return Err(Diagnostic::at(
                loc,
                format!("the value that is handed back at {index} is not defined there"),
            ));
        }
        for &value in region.args.iter().chain(self.function.ops(id).flat_map(|op| &op.results)) {
            self.visible.remove(value);
        }
        Ok(())
    }

    fn op(&mut self, id: OpId, depth: usize) -> Result<()> {
        let (function, op) = (self.function, &self.function[id]);
        let mistake = |message: String| Diagnostic::at(&op.loc, format!("{}: {message}", op.kind.name));
        if !self.ops.insert(id) {
            return Err(mistake("listed twice".into()));
        }
        if let Some(index) = self.first_invisible(&op.operands) {
            return Err(mistake(format!("operand {index} is not defined before its use")));
        }
        op.regions.iter().try_for_each(|&region| self.region(region, &op.loc, depth + 1))?;

        let types = function.types(&op.results);
        let infer = Infer {
            operands: &function.types(&op.operands),
            attrs: &op.attrs,
            declared: if op.kind.declares_types { &types } else { &[] },
            regions: &function.region_types(&op.regions),
        };
        let inferred = op.kind.result_types(&infer).map_err(|error| error.or_at(&op.loc))?;
        if inferred != types {
            return Err(mistake(format!("expected the result types {inferred:?}, found {types:?}")));
        }
        if op.kind.has(Trait::Binds) {
            let symbol = SYMBOL.of(&op.attrs);
            if depth > 0 {
                return Err(mistake("expected it outside any region".into()));
            } else if !self.bound.insert(symbol.clone()) {
                return Err(mistake(format!("the symbol {} is bound already", SymbolName(&symbol))));
            }
        }
        let mut attrs = Ok(());
        for (_, attr) in op.attrs.iter() {
            attr.visit_dims(&mut |dim| {
                if attrs.is_ok() {
                    attrs = self.dim(dim);
                }
            });
        }
        attrs.map_err(mistake)?;
        self.define(&op.results, Definition::Result(id)).map_err(|error| error.or_at(&op.loc))
    }

    fn first_invisible(&self, values: &[Value]) -> Option<usize> {
        values.iter().position(|&value| !self.visible.contains(value))
    }

    fn define(&mut self, values: &[Value], definition: Definition) -> Result<()> {
        for &value in values {
            if self.function.definition(value) != definition || !self.visible.insert(value) {
                return Err("a value is defined in two places".into());
            }
            let ty: &Type = self.function.ty(value);
            ty.check_limits()?;
            ty.shape().iter().try_for_each(|dim| self.dim(dim))?;
        }
        Ok(())
    }

    fn dim(&self, dim: &Dim) -> Result<(), String> {
        let mut unbound = None;
        dim.visit_symbols(&mut |symbol| {
            if !self.bound.contains(symbol) {
                unbound.get_or_insert_with(|| symbol.clone());
            }
        });
        unbound.map_or(Ok(()), |symbol| {
            let symbol = SymbolName(&symbol);
            Err(format!(
                "no parameter binds the symbol {symbol}: it must be a whole dimension of one, or in `binds`"
            ))
        })
    }
}

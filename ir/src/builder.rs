//! Appending checked operations to a function.

use crate::{
    Attrs, Diagnostic, Dim, Elem, Function, Guard, Infer, Location, OpId, OpKind, Operation, RegionId,
    Relation, Result, Shape, Type, Value, Values,
};

/// Appends operations to one region. Each is checked by its own inference as it is built.
pub struct Builder<'a> {
    pub function: &'a mut Function,
    pub region: RegionId,
    /// The location given to new ops.
    pub loc: Location,
}

impl<'a> Builder<'a> {
    /// A builder at the end of the function's body.
    pub fn new(function: &'a mut Function) -> Builder<'a> {
        Builder { function, region: Function::BODY, loc: Location::Unknown }
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value).clone()
    }

    pub fn elem(&self, value: Value) -> Elem {
        self.function.ty(value).elem()
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.function.ty(value).shape().into()
    }

    pub fn rank(&self, value: Value) -> usize {
        self.function.ty(value).rank()
    }

    /// Builds an op whose one result type is inferred.
    pub fn op(&mut self, kind: OpKind, operands: &[Value], attrs: Attrs) -> Result<Value> {
        let op = self.build(kind, operands, attrs, &[], &[])?;
        Ok(self.function[op].result())
    }

    /// Builds an op that declares its one result type.
    pub fn typed_op(&mut self, kind: OpKind, operands: &[Value], attrs: Attrs, ty: Type) -> Result<Value> {
        let op = self.build(kind, operands, attrs, &[], &[ty])?;
        Ok(self.function[op].result())
    }

    /// Builds any op. `declared` matters only to ops that declare their types.
    pub fn build(
        &mut self,
        kind: OpKind,
        operands: &[Value],
        attrs: Attrs,
        regions: &[RegionId],
        declared: &[Type],
    ) -> Result<OpId> {
        let infer = Infer {
            operands: &self.function.types(operands),
            attrs: &attrs,
            declared: if kind.declares_types { declared } else { &[] },
            regions: &self.function.region_types(regions),
        };
        let types = kind.result_types(&infer).map_err(|error| error.or_at(&self.loc))?;
        let op = Operation {
            kind,
            operands: operands.into(),
            results: Values::new(),
            attrs,
            regions: regions.into(),
            loc: self.loc.clone(),
        };
        Ok(self.function.append(self.region, op, types))
    }

    /// Builds a new region. `fill` gets its arguments and returns what it yields.
    pub fn region(
        &mut self,
        args: &[Type],
        fill: impl FnOnce(&mut Builder<'_>, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<RegionId> {
        let region = self.function.add_region();
        let args: Values = args.iter().map(|ty| self.function.add_argument(region, ty.clone())).collect();
        let yields = fill(&mut Builder { function: self.function, region, loc: self.loc.clone() }, &args)?;
        self.function[region].yields = yields;
        Ok(region)
    }

    /// Makes each call check a condition on the symbols.
    pub fn guard(&mut self, lhs: Dim, relation: Relation, rhs: Dim) {
        self.function.add_guard(Guard { lhs, relation, rhs, loc: self.loc.clone() });
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::at(&self.loc, message)
    }
}

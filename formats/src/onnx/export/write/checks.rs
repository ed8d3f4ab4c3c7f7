//! Nodes that check an assumption. Each check gives a miss: a vector of one i64, which is 0 if the assumption holds
//! and positive otherwise.

use eggfuse_ir::{Dim, Function, Location, Relation, Result, Type, Value, attrs, show_shape};

use super::Writer;
use super::graph::Name;
use crate::onnx::export::assumptions::Assumption;

impl<'a> Writer<'a> {
    pub(super) fn assumptions(&self) -> Vec<Assumption<'a>> {
        Assumption::all_of(self.frame.function)
    }

    pub(super) fn miss(&mut self, assumption: &Assumption<'_>) -> Result<Name> {
        let difference = match assumption {
            Assumption::Guard(guard) if guard.relation == Relation::AtMost => {
                return self.vector(&[(&guard.lhs - &guard.rhs).maximum(&Dim::ZERO)]);
            }
            Assumption::Guard(guard) => self.vector(&[&guard.lhs - &guard.rhs])?,
            Assumption::SameSize(axes) => {
                let [a, b] =
                    axes.map(|axis| self.size_of(&self.frame.inputs[axis.param].clone(), axis.index));
                self.plain("Sub", &[a?, b?])?
            }
        };
        self.plain("Abs", &[difference])
    }

    /// For `x`, which may have any rank, against `shape`.
    fn miss_of_shape(&mut self, x: &str, shape: &[Dim]) -> Result<Name> {
        let sizes = self.plain("Shape", &[x])?;
        let parts = [self.plain("Shape", &[&sizes])?, sizes, self.integers(&vec![0; shape.len()])?];
        let rank_and_sizes = self.node("Concat", &parts, attrs! { axis: 0i64 })?;
        let first = self.integers(&Vec::from_iter(0..=shape.len() as i64))?;
        let found = self.plain("Gather", &[rank_and_sizes, first])?;
        let expected = self.vector(&[&[shape.len().into()], shape].concat())?;
        let differences = self.plain("Sub", &[found, expected])?;
        let distances = self.plain("Abs", &[differences])?;
        self.with_axes("ReduceSum", distances, &[0])
    }

    /// `x`, which is guessed to have the type `ty`, as a value that does have it.
    pub(super) fn checked(&mut self, x: Name, ty: &Type) -> Result<Name> {
        let expectation = format!("{x} is {}", show_shape(ty.shape()));
        self.describe(&x, &Type::unranked(ty.elem()));
        self.loc = Location::Node("checks".into());
        let miss = self.miss_of_shape(&x, ty.shape())?;
        if !self.has_fallback() {
            let zero = self.zero_or_failure(miss, &expectation)?;
            return self.after(x, ty.rank(), &zero);
        }
        self.misses.push(miss.clone());
        Ok(self.or_zeros(miss, std::slice::from_ref(ty), |_| Ok(vec![x]))?.swap_remove(0))
    }

    /// Writes the function such that a run fails if it breaks an assumption, and gives its results.
    pub(super) fn without_fallback(&mut self) -> Result<Vec<Name>> {
        let mut zero = None;
        for assumption in self.assumptions() {
            self.loc = Location::Node("checks".into());
            let miss = self.miss(&assumption)?;
            let passed = self.zero_or_failure(miss, &assumption.to_string())?;
            zero = self.combined("Add", zero, Some(passed))?;
        }
        // An input waits for the checks, so that no tool prunes them.
        let function = self.frame.function;
        let used = function.use_counts();
        let is_carrier = |x: &&Value| used.contains_key(x) && function.ty(**x).rank() > 0;
        if let (Some(zero), Some(&input)) = (zero, function.body().args.iter().find(is_carrier)) {
            let name = self.value(input)?;
            let checked = self.after(name, function.ty(input).rank(), &zero)?;
            self.describe(&checked, function.ty(input));
            self.frame.values.insert(input, checked);
        }
        self.region(Function::BODY)
    }

    /// The size of an empty tensor, whose other axis is negative unless `miss` is 0.
    fn zero_or_failure(&mut self, miss: Name, expectation: &str) -> Result<Name> {
        let sizes = [self.plain("Neg", &[miss])?, self.integers(&[0])?];
        let shape = self.node("Concat", &sizes, attrs! { axis: 0i64 })?;
        let loc = std::mem::replace(&mut self.loc, Location::Node(format!("expect {expectation}").into()));
        let empty = self.plain("ConstantOfShape", &[shape])?;
        self.loc = loc;
        self.plain("Size", &[empty])
    }

    /// `x`, through a reshape that changes nothing and has to wait for `zero`.
    pub(super) fn after(&mut self, x: Name, rank: usize, zero: &str) -> Result<Name> {
        let same_sizes = self.integers(&vec![0; rank])?;
        let operands = [x, self.plain("Add", &[&same_sizes, zero])?];
        self.plain("Reshape", &operands)
    }
}

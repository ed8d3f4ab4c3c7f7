//! An op at given types: what its declaration says once the sizes are known.

use smallvec::SmallVec;

use crate::{Attrs, Builder, Dim, Function, Indexing, OpKind, Operation, Read, Trait, Type, Values};

/// An op that inference has accepted, apart from any function or e-graph that holds it.
pub struct Instance<'a> {
    pub kind: OpKind,
    pub attrs: &'a Attrs,
    pub operands: SmallVec<[&'a Type; 4]>,
    pub results: SmallVec<[&'a Type; 2]>,
}

/// What one op asks of the machine, as polynomials in its sizes.
#[derive(Debug)]
pub struct Workload {
    /// In units of one addition.
    pub arithmetic: Dim,
    /// The part of that which is in contractions.
    pub multiply_adds: Dim,
    /// Read and written, each once. A composite keeps what lies between in registers.
    pub bytes: Dim,
}

impl Function {
    pub fn instance<'a>(&'a self, op: &'a Operation) -> Instance<'a> {
        Instance {
            kind: op.kind,
            attrs: &op.attrs,
            operands: op.operands.iter().map(|&value| self.ty(value)).collect(),
            results: op.results.iter().map(|&value| self.ty(value)).collect(),
        }
    }
}

impl Instance<'_> {
    /// The shape of the first result. The others have the same axes, so one indexing map serves for all.
    pub fn shape(&self) -> &[Dim] {
        self.results.first().map_or(&[], |ty| ty.shape())
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn indexing(&self) -> Indexing {
        (self.kind.indexing)(self)
    }

    /// Each operand and its axis that run along `axis` of the result, if that is [parallel](Indexing::is_parallel).
    /// To take some indices of the result along `axis`, take the same of these. One that is repeated is left out.
    pub fn followers(&self, axis: usize) -> Option<SmallVec<[(usize, usize); 4]>> {
        let map = self.indexing();
        let follows = |&(operand, own, read): &(usize, usize, &Read)| {
            *read == Read::Follows(axis) && self.operands[operand].shape()[own] == self.shape()[axis]
        };
        let followers = map.reads().filter(follows).map(|(operand, own, _)| (operand, own));
        map.is_parallel(axis).then(|| followers.collect())
    }

    /// Whether an attribute or a result's shape has a symbol in it, which only a call binds.
    pub fn is_symbolic(&self) -> bool {
        let mut is_symbolic = self.results.iter().any(|ty| ty.static_sizes().is_none());
        for (_, attr) in self.attrs.iter() {
            attr.visit_dims(&mut |dim| is_symbolic |= dim.as_constant().is_none());
        }
        is_symbolic
    }

    /// Whether it is stored, or is a primitive that can be evaluated ahead of any call once its operands have been.
    pub fn is_foldable(&self) -> bool {
        (self.kind.has(Trait::Stored) || self.kind.is_primitive())
            && !self.kind.has_effects
            && !self.is_symbolic()
    }

    /// How often the body of its loops runs: one loop for each axis of the result, and each that is reduced.
    pub fn points(&self) -> Dim {
        let mut extents = self.shape().to_vec();
        for (operand, own, read) in self.indexing().reads() {
            let size = &self.operands[operand].shape()[own];
            if let Read::Reduced(axis) | Read::Along(axis) = *read
                && *size != 1
                && !self.kind.has(Trait::Layout)
            {
                extents.resize(extents.len().max(axis + 1), Dim::ONE);
                extents[axis] = size.clone();
            }
        }
        extents.iter().product()
    }

    pub fn workload(&self) -> Workload {
        if self.kind.has(Trait::View) || self.kind.has(Trait::Stored) {
            return Workload { arithmetic: Dim::ZERO, multiply_adds: Dim::ZERO, bytes: Dim::ZERO };
        }
        let map = self.indexing();
        let read = self.operands.iter().enumerate().map(|(operand, ty)| {
            // A gather reads no more of its table than it gives.
            let is_sampled = self.kind.is_primitive() && map.of(operand).contains(&Read::Unknown);
            let count = ty.element_count();
            (if is_sampled { count.minimum(&self.points()) } else { count }) * ty.elem().bytes()
        });
        let written = self.results.iter().map(|ty| ty.element_count() * ty.elem().bytes());
        let (arithmetic, multiply_adds) = self.arithmetic();
        Workload { arithmetic, multiply_adds, bytes: read.chain(written).sum() }
    }

    /// All of it, and the part in contractions. That of a composite is the sum over what it means.
    fn arithmetic(&self) -> (Dim, Dim) {
        if !self.kind.is_composite() {
            let all = self.points() * self.kind.cost;
            return (all.clone(), if self.kind.has(Trait::Contraction) { all } else { Dim::ZERO });
        }
        let mut expansion = Function::new(self.kind.name);
        let params: Values = self.operands.iter().map(|&ty| expansion.add_param("", ty.clone())).collect();
        // An expansion that is past a limit on types cannot run, and what it has built so far is as good as any sum.
        let _ = self.kind.means(&mut Builder::new(&mut expansion), &params, self.attrs);
        let parts = expansion.all_ops().map(|op| expansion.instance(op).arithmetic());
        parts.fold((Dim::ZERO, Dim::ZERO), |sum, part| (sum.0 + part.0, sum.1 + part.1))
    }
}

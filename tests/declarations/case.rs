//! A sample at random sizes, with random operands.

use std::cell::RefCell;
use std::fmt;

use eggfuse_dialects::reference;
use eggfuse_ir::{Attrs, Bindings, Elem, Infer, Instance, OpKind, Tensor, Type, Types};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::samples::samples;

const SEEDS: u64 = 24;

pub(super) struct Case<'a> {
    pub op: Instance<'a>,
    pub bindings: Bindings,
    pub operands: Vec<Tensor>,
    pub results: Vec<Tensor>,
    pub rng: RefCell<SmallRng>,
}

pub(super) fn for_each_case(is_wanted: impl Fn(OpKind) -> bool, mut test: impl FnMut(&Case<'_>)) {
    let function = samples();
    for (op, seed) in function
        .all_ops()
        .filter(|op| is_wanted(op.kind))
        .flat_map(|op| (0..SEEDS).map(move |seed| (op, seed)))
    {
        let (op, mut rng, mut bindings) =
            (function.instance(op), SmallRng::seed_from_u64(seed), Bindings::default());
        for dim in function.typed_params().flat_map(|(_, ty)| ty.shape()) {
            dim.visit_symbols(&mut |symbol| _ = bindings.bind(symbol, rng.random_range(2..5)));
        }
        let operands: Vec<_> =
            op.operands.iter().map(|ty| random(&mut rng, ty.elem(), &ty.sizes(&bindings).unwrap())).collect();
        let types: Types = op.results.iter().map(|&ty| ty.clone()).collect();
        let results = reference::evaluate_all(op.kind, op.attrs, &operands, &types, &bindings).unwrap();
        test(&Case { op, bindings, operands, results, rng: rng.into() });
    }
}

/// Its integers are indices into any axis, since each has two elements or more.
pub(super) fn random(rng: &mut SmallRng, elem: Elem, sizes: &[usize]) -> Tensor {
    let element = |_| match elem {
        Elem::Bool => f64::from(rng.random::<bool>()),
        _ if elem.is_float() => rng.random_range(-2.0..2.0),
        _ => f64::from(rng.random_range(-2..2)),
    };
    Tensor::from_fn(elem, sizes, element).unwrap()
}

impl Case<'_> {
    /// The op on other operands, for results of the same types.
    pub(super) fn run(&self, operands: &[Tensor]) -> Vec<Tensor> {
        let types: Types = self.results.iter().map(Tensor::ty).collect();
        reference::evaluate_all(self.op.kind, self.op.attrs, operands, &types, &self.bindings).unwrap()
    }

    /// The op on any attributes and operands, if inference gives it the types of `like`.
    pub(super) fn checked_run(
        &self,
        attrs: &Attrs,
        operands: &[Tensor],
        like: &[Tensor],
    ) -> Option<Vec<Tensor>> {
        let [types, declared] =
            [operands, like].map(|tensors| tensors.iter().map(Tensor::ty).collect::<Types>());
        let inferred = self
            .op
            .kind
            .result_types(&Infer { operands: &types, attrs, declared: &declared, regions: &[] })
            .ok()?;
        let fits = inferred
            .iter()
            .zip(like)
            .all(|(ty, x)| ty.sizes(&self.bindings).is_ok_and(|sizes| sizes[..] == *x.sizes()));
        fits.then(|| {
            reference::evaluate_all(self.op.kind, attrs, operands, &inferred, &self.bindings).unwrap()
        })
    }
}

impl fmt::Display for Case<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} on {:?}", self.op.kind.name, self.op.attrs, self.operands)
    }
}

/// An op with one operand, whose result has these sizes.
pub(super) fn apply(kind: OpKind, attrs: Attrs, x: &Tensor, sizes: &[usize]) -> Tensor {
    let ty = Type::tensor(x.elem(), sizes.iter().copied());
    reference::evaluate(kind, &attrs, std::slice::from_ref(x), &ty, &Bindings::default()).unwrap()
}

/// Whether they are equal but for the order of sums in f64.
pub(super) fn agree(a: &Tensor, b: &Tensor) -> bool {
    let is_close = |(a, b): (f64, f64)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() < 1e-9;
    a.ty() == b.ty() && a.iter().zip(b.iter()).map(|(a, b)| (a.to_f64(), b.to_f64())).all(is_close)
}

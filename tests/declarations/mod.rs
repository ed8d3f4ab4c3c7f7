//! What each op declares, held against what the evaluator makes of it.

mod case;
mod maps;
pub(crate) mod samples;

use eggfuse_dialects::{nn, prim, quant};
use eggfuse_ir::{
    Attrs, Dim, Indexing, Instance, OpKind, Read, Relayout, Semantics, Sizes, Tensor, Trait, Type, attrs,
};
use rand::Rng;
use rand::seq::SliceRandom;

use case::{Case, agree, apply, for_each_case};
use samples::samples;

#[test]
fn every_op_that_computes_has_a_sample() {
    let function = samples();
    for kind in prim::DIALECT.ops().chain(nn::DIALECT.ops()).chain(quant::DIALECT.ops()) {
        let computes =
            !kind.has(Trait::Stored) && !kind.has_effects && !matches!(kind.semantics, Semantics::Structural);
        assert!(!computes || function.all_ops().any(|op| op.is(kind)), "{} needs a sample", kind.name);
    }
}

#[test]
fn indexing_maps_hold() {
    for_each_case(|_| true, |case| assert_eq!(maps::check(case, &case.op.indexing()), Ok(()), "{case}"));
}

#[test]
fn an_indexing_map_that_lies_is_caught() {
    type Lie = fn(&Instance<'_>) -> Indexing;
    let lies: [(OpKind, Lie); 8] = [
        (&nn::SOFTMAX, Indexing::broadcast),
        (&prim::TRANSPOSE, |op| op.indexing().reading(0, 0..3, |axis| Read::Follows(2 - axis))),
        (&prim::IOTA, Indexing::broadcast),
        (&prim::CUMSUM, |op| op.indexing().reading(0, [1], Read::Reduced)),
        (&prim::MATMUL, |op| op.indexing().reading(1, [op.operands[1].rank() - 2], |_| Read::Reduced(9))),
        (&prim::SLICE, |op| {
            op.indexing().reading(0, op.attrs.axes(), |axis| Read::Strided { axis, start: Dim::ONE, step: 1 })
        }),
        // Keys in any order, and queries at any place, whether or not it is causal.
        (&nn::ATTENTION, |op| {
            let (operands, results) = (op.operands[..].into(), op.results[..].into());
            Instance { kind: op.kind, attrs: &attrs! { scale: 1.0 }, operands, results }.indexing()
        }),
        (&nn::ROPE, Indexing::broadcast),
    ];
    for (kind, lie) in lies {
        let mut is_caught = false;
        for_each_case(|own| own == kind, |case| is_caught |= maps::check(case, &lie(&case.op)).is_err());
        assert!(is_caught, "{}", kind.name);
    }
}

#[test]
fn traits_hold() {
    for_each_case(
        |_| true,
        |case| {
            let (kind, map, result) = (case.op.kind, case.op.indexing(), &case.results[0]);
            let sorted = |x: &Tensor| {
                let mut bits: Vec<_> = x.iter().map(|element| element.to_f64().to_bits()).collect();
                bits.sort_unstable();
                bits
            };
            let holds = |property: &Trait| match property {
                Trait::Binds => false,
                Trait::Stored => case.operands.is_empty(),
                Trait::Elementwise => map == Indexing::broadcast(&case.op),
                Trait::Commutative => {
                    case.run(&[case.operands[1].clone(), case.operands[0].clone()]) == case.results
                }
                Trait::Reduction => {
                    let axes = case.op.attrs.axes();
                    !axes.is_empty() && map == Indexing::broadcast(&case.op).reading(0, axes, Read::Reduced)
                }
                Trait::Contraction => agree(&maps::contract(case, &map), result),
                // It does not look at what it moves.
                Trait::Layout => {
                    let cosine = |x: &Tensor| apply(prim::Unary::Cos.kind(), Attrs::default(), x, x.sizes());
                    case.run(&case.operands.iter().map(cosine).collect::<Vec<_>>())[0] == cosine(result)
                }
                Trait::View => kind.has(Trait::Layout) && case.operands.len() == 1,
                Trait::Permutation => kind.has(Trait::View) && sorted(&case.operands[0]) == sorted(result),
            };
            assert_eq!(kind.traits.iter().find(|property| !holds(property)), None, "{case}");
        },
    );
}

/// A transpose of `shape`, or a reshape that merges two neighbouring axes or adds one of size 1.
fn random_layout(case: &Case<'_>) -> Relayout {
    let (rng, from) = (&mut *case.rng.borrow_mut(), case.op.shape());
    let (mut perm, mut to): (Sizes, eggfuse_ir::Shape) = ((0..from.len()).collect(), from.into());
    let at = rng.random_range(0..=from.len());
    if rng.random() {
        perm[..at].shuffle(rng);
        return Relayout::Transpose(perm);
    }
    if at + 1 < from.len() && rng.random() {
        to[at] = &from[at] * to.remove(at + 1);
    } else {
        to.insert(at, Dim::ONE);
    }
    Relayout::Reshape { from: from.into(), to }
}

fn laid_out(case: &Case<'_>, x: &Tensor, layout: &Relayout) -> Tensor {
    let sizes = |shape: &[Dim]| Type::tensor(x.elem(), shape).sizes(&case.bindings).unwrap();
    let spread = |sizes: &[usize]| apply(&prim::BROADCAST, Attrs::default(), x, sizes);
    match layout {
        Relayout::Transpose(perm) => {
            let x = spread(&[&vec![1; perm.len() - x.sizes().len()], x.sizes()].concat());
            apply(
                &prim::TRANSPOSE,
                attrs! { perm: &perm[..] },
                &x,
                &layout.apply(&x.ty()).static_sizes().unwrap(),
            )
        }
        Relayout::Reshape { from, to } => {
            apply(&prim::RESHAPE, Attrs::default(), &spread(&sizes(from)), &sizes(to))
        }
    }
}

#[test]
fn a_layout_moves_through_an_op_as_its_map_says() {
    let mut moved = Vec::new();
    for_each_case(
        |_| true,
        |case| {
            let layout = random_layout(case);
            let Some((attrs, layouts)) = layout.through(&case.op) else { return };
            let operands: Vec<_> =
                case.operands.iter().zip(&layouts).map(|(x, own)| laid_out(case, x, own)).collect();
            let expected: Vec<_> =
                case.results.iter().map(|result| laid_out(case, result, &layout)).collect();
            let Some(found) = case.checked_run(&attrs, &operands, &expected) else { return };
            assert!(found.iter().zip(&expected).all(|(a, b)| agree(a, b)), "{case} under {layout:?}");
            moved.push(case.op.kind);
        },
    );
    for kind in [&prim::SELECT, &prim::MATMUL, &prim::CONCAT, &nn::SOFTMAX, &nn::LAYER_NORM, &nn::ATTENTION] {
        assert!(moved.contains(&kind), "nothing moved through {}", kind.name);
    }
}

#[test]
fn work_is_a_polynomial_in_the_sizes() {
    let function = samples();
    let work = |kind| function.instance(function.all_ops().find(|op| op.is(kind)).unwrap()).workload();
    let [b, h, m, n, p, e] = &["b", "h", "m", "n", "p", "e"].map(Dim::symbol);
    let matmul = work(&prim::MATMUL);
    assert_eq!((matmul.arithmetic, matmul.bytes), (b * m * n * p, (b * m * n + n * p + b * m * p) * 8));
    assert_eq!(work(&prim::EINSUM).arithmetic, b * m * n * p);
    assert_eq!(work(prim::Reduction::Sum.kind()).arithmetic, b * m * n);
    assert_eq!(work(&prim::TRANSPOSE).bytes, Dim::ZERO);
    // Two products; for each score a scale, a maximum, a difference, an `exp`, a sum and a product; a division a row.
    let attention = work(&nn::ATTENTION);
    assert_eq!(attention.arithmetic, b * h * m * (n * (p + e + 21) + 8));
    assert_eq!(attention.multiply_adds, b * h * m * n * (p + e));
    assert_eq!(attention.bytes, b * h * (m + n) * (p + e) * 8);
}

//! The three promises of an indexing map, each tried on the evaluator.

use std::collections::BTreeMap;

use eggfuse_dialects::shapes::Offsets;
use eggfuse_ir::{Indexing, Read, Tensor};
use rand::Rng;
use rand::seq::SliceRandom;

use super::case::{Case, agree, random};

pub(super) fn check(case: &Case<'_>, map: &Indexing) -> Result<(), String> {
    for (operand, own, read) in map.reads() {
        if !reads_only_its_own_index(case, operand, own, read) {
            return Err(format!("axis {own} of operand {operand} is not read as {read:?}"));
        }
    }
    for (number, axes) in reduced_axes(case, map) {
        if !is_reduced_in_any_order(case, &axes) {
            return Err(format!("the order of reduction {number} matters"));
        }
    }
    match (0..case.op.rank()).find(|&axis| map.is_parallel(axis) && !is_parallel(case, map, axis)) {
        Some(axis) => Err(format!("axis {axis} is not parallel")),
        None => Ok(()),
    }
}

/// The index on `axis` of the element at `flat`.
fn index_on(x: &Tensor, axis: usize, flat: usize) -> usize {
    flat / x.sizes()[axis + 1..].iter().product::<usize>() % x.sizes()[axis]
}

fn take(x: &Tensor, axis: usize, indices: &[usize]) -> Tensor {
    let mut sizes = x.sizes().to_vec();
    let (length, inner) = (sizes[axis], sizes[axis + 1..].iter().product::<usize>());
    sizes[axis] = indices.len();
    let line = |at: usize| at / inner / indices.len() * length + indices[at / inner % indices.len()];
    Tensor::from_fn(x.elem(), &sizes, |at| x.get(line(at) * inner + at % inner)).unwrap()
}

/// One index of the result must not change when all of the operand does but the index that it reads.
fn reads_only_its_own_index(case: &Case<'_>, operand: usize, own: usize, read: &Read) -> bool {
    let (Some((axis, start, step)), x) = (read.affine(), &case.operands[operand]) else { return true };
    let rng = &mut *case.rng.borrow_mut();
    let index = rng.random_range(0..case.results[0].sizes()[axis]);
    let kept =
        if x.sizes()[own] == 1 { 0 } else { case.bindings.value(&start).unwrap() + step * index as i64 };
    let noise = random(rng, x.elem(), x.sizes());
    let element = |at| if index_on(x, own, at) as i64 == kept { x.get(at) } else { noise.get(at) };
    let mut operands = case.operands.clone();
    operands[operand] = Tensor::from_fn(x.elem(), x.sizes(), element).unwrap();
    let results = case.run(&operands);
    results.iter().zip(&case.results).all(|(a, b)| agree(&take(a, axis, &[index]), &take(b, axis, &[index])))
}

/// For each reduction, the operands and their axes that it runs along.
fn reduced_axes(case: &Case<'_>, map: &Indexing) -> BTreeMap<usize, Vec<(usize, usize)>> {
    let mut reductions = BTreeMap::<_, Vec<_>>::new();
    for (operand, own, read) in map.reads() {
        if let (&Read::Reduced(number), 2..) = (read, case.operands[operand].sizes()[own]) {
            reductions.entry(number).or_default().push((operand, own));
        }
    }
    reductions
}

fn taken(case: &Case<'_>, axes: &[(usize, usize)], indices: &[usize]) -> Vec<Tensor> {
    let mut operands = case.operands.clone();
    axes.iter().for_each(|&(operand, own)| operands[operand] = take(&operands[operand], own, indices));
    operands
}

fn is_reduced_in_any_order(case: &Case<'_>, axes: &[(usize, usize)]) -> bool {
    let mut order: Vec<usize> = (0..case.operands[axes[0].0].sizes()[axes[0].1]).collect();
    order.shuffle(&mut *case.rng.borrow_mut());
    case.run(&taken(case, axes, &order)).iter().zip(&case.results).all(|(a, b)| agree(a, b))
}

/// Any indices of the result, with repeats and omissions, come from the same indices of the operands.
fn is_parallel(case: &Case<'_>, map: &Indexing, axis: usize) -> bool {
    let length = case.results[0].sizes()[axis];
    let follows = |&(operand, own, read): &(usize, usize, &Read)| {
        *read == Read::Follows(axis) && case.operands[operand].sizes()[own] != 1
    };
    let axes: Vec<_> = map.reads().filter(follows).map(|(operand, own, _)| (operand, own)).collect();
    if axes.iter().any(|&(operand, own)| case.operands[operand].sizes()[own] != length) {
        return false;
    }
    let indices: Vec<usize> = (0..length).map(|_| case.rng.borrow_mut().random_range(0..length)).collect();
    let results = case.run(&taken(case, &axes, &indices));
    results.iter().zip(&case.results).all(|(found, whole)| agree(found, &take(whole, axis, &indices)))
}

/// The sum of the operands' products over the loops that `map` describes.
pub(super) fn contract(case: &Case<'_>, map: &Indexing) -> Tensor {
    let result = &case.results[0];
    let mut extents = result.sizes().to_vec();
    for (number, axes) in reduced_axes(case, map) {
        extents.resize(number + 1, 1);
        extents[number] = case.operands[axes[0].0].sizes()[axes[0].1];
    }
    let mut strides = vec![vec![0; extents.len()]; case.operands.len()];
    for (operand, own, read) in map.reads() {
        let (Read::Follows(axis) | Read::Reduced(axis)) = *read else { panic!("{case} reads {read:?}") };
        if let [(2..), inner @ ..] = &case.operands[operand].sizes()[own..] {
            strides[operand][axis] += inner.iter().product::<usize>() as isize;
        }
    }
    let mut offsets: Vec<_> = strides.into_iter().map(|own| Offsets::new(&extents, own.into(), 0)).collect();
    let mut product = |_| -> f64 {
        case.operands.iter().zip(&mut offsets).map(|(x, at)| x.get(at.next().unwrap()).to_f64()).product()
    };
    let terms: usize = extents[result.sizes().len()..].iter().product();
    Tensor::from_fn(result.elem(), result.sizes(), |_| (0..terms).map(&mut product).sum::<f64>()).unwrap()
}

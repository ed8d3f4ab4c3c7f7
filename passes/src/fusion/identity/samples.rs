//! Finding shapes and attributes at which an identity applies, to test it there.

use std::collections::BTreeMap;

use egg::Id;
use eggfuse_dialects::declared::{Call, Expr, Given, Name, SHAPE};
use eggfuse_ir::{Attr, AttrKind, Dim, Elem, MAX_RANK, Shape, Sizes, Type};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::Identity;
use super::condition::Condition;
use crate::fusion::graph::Graph;

const SAMPLES: usize = 32;
const ATTEMPTS: usize = 2048;
/// In any one tensor of a sample.
pub(super) const MAX_ELEMENTS: usize = 1 << 14;
/// How often a draw is changed to meet the conditions.
const REPAIRS: usize = 24;
const NUMBERS: [f64; 8] = [1.0, 2.0, 0.5, 3.0, 1e-5, 0.25, -1.5, 0.0];

pub(super) struct Sample {
    pub given: Given,
    /// In its largest tensor.
    pub elements: usize,
}

/// The two sides of an identity, on inputs that are numbered in the order of their names.
pub(super) struct Sides {
    pub g: Graph,
    pub classes: [Id; 2],
}

impl Identity {
    /// An error is a type error.
    pub(super) fn sides(&self, given: &Given, elem: Elem) -> Result<Sides, String> {
        let mut g = Graph::new(false);
        let mut inputs = BTreeMap::new();
        for (name, is_boolean) in self.left.tensors() {
            let ty = Type::tensor(if is_boolean { Elem::Bool } else { elem }, given.shapes[&name].clone());
            inputs.insert(name, g.input(inputs.len(), ty));
        }
        let left = given.build(&mut g, &self.left, &inputs, elem).map_err(|error| error.into_message())?;
        let right = given.build(&mut g, &self.right, &inputs, elem).map_err(|error| error.into_message())?;
        if let Some(&side) = [left, right].iter().find(|&&side| g.elem(side) != elem) {
            return Err(format!("expected both sides to be floats, found {}", g.elem(side)));
        }
        let ty = g.ty(left).clone();
        match g.conform(right, &ty) {
            Some(right) => Ok(Sides { g, classes: [left, right] }),
            None => Err(format!("the sides have the types {ty} and {}", g.ty(right))),
        }
    }

    /// Some that meet `conditions`, the smallest first. An error says why there is none.
    pub(super) fn samples(&self, conditions: &[&Condition]) -> Result<Vec<Sample>, String> {
        let mut draw =
            Draw { rng: SmallRng::seed_from_u64(0), identity: self, conditions, named: self.named_numbers() };
        let (mut samples, mut mistake) = (Vec::new(), None);
        for attempt in 0..ATTEMPTS {
            // The first have one element, so that a counterexample is as small as it can be.
            let Some(given) = draw.given(attempt < NUMBERS.len()) else { continue };
            match self.sides(&given, Elem::F64) {
                Ok(Sides { g, .. }) => {
                    let counts =
                        g.egraph.classes().filter_map(|class| class.data.ty.element_count().as_usize());
                    let elements = counts.max().filter(|&elements| elements <= MAX_ELEMENTS);
                    samples.extend(elements.map(|elements| Sample { given, elements }));
                }
                Err(own) => drop(mistake.get_or_insert(own)),
            }
            if samples.len() == SAMPLES {
                break;
            }
        }
        samples.sort_by_key(|sample| sample.elements);
        match mistake {
            _ if !samples.is_empty() => Ok(samples),
            Some(mistake) => Err(format!("is ill-typed: {mistake}")),
            None => Err(format!(
                "cannot be tested: no tensors of at most {MAX_ELEMENTS} elements were found that it applies to"
            )),
        }
    }

    /// Those in conditions and attributes, and the product of each list. Sizes may have to be these.
    fn named_numbers(&self) -> Vec<f64> {
        let attrs = [&self.left, &self.right].into_iter().flat_map(Expr::calls).flat_map(|call| &call.attrs);
        let exprs = attrs.map(|attr| &attr.1).chain(self.conditions.iter().flat_map(Condition::sides));
        let number = |part: &Expr| if let Expr::Number(number) = part { Some(number.abs()) } else { None };
        let own = |part: &Expr| match part {
            Expr::List(items) => Some(items.iter().filter_map(number).product()),
            _ => number(part),
        };
        exprs.flat_map(Expr::parts).filter_map(own).collect()
    }
}

struct Draw<'a> {
    rng: SmallRng,
    identity: &'a Identity,
    conditions: &'a [&'a Condition],
    named: Vec<f64>,
}

impl Draw<'_> {
    /// `None` if it does not meet the conditions.
    fn given(&mut self, is_single: bool) -> Option<Given> {
        let rank = if is_single { 2 } else { self.rng.random_range(1..5) };
        // With all sizes equal, any tensor can be an operand of a matmul.
        let (common, is_square) = (if is_single { 1 } else { self.size() }, is_single || self.rng.random());
        let sizes: Sizes = (0..rank).map(|_| if is_square { common } else { self.size() }).collect();
        let mut given = Given::default();
        for name in self.identity.left.tensors().into_keys() {
            let first =
                if !is_single && self.rng.random_ratio(1, 5) { self.rng.random_range(0..rank) } else { 0 };
            let mut own = |&size: &usize| match self.rng.random_range(0..6) {
                0 => 1,
                1 if !is_square => sizes[self.rng.random_range(0..rank)],
                _ => size,
            };
            given.shapes.insert(name, sizes[first..].iter().map(|size| own(size).into()).collect());
        }
        let axis = self.rng.random_range(0..rank);
        given.axes = Some((axis..if self.rng.random_ratio(1, 4) { rank } else { axis + 1 }).collect());
        for name in self.identity.left.attributes() {
            let value = self.attribute(name, &sizes);
            given.attrs.insert(name.clone(), value);
        }
        for _ in 0..REPAIRS {
            match self.conditions.iter().find(|condition| !condition.holds(&given, |_| None)) {
                Some(unmet) => self.repair(unmet, &mut given)?,
                None => return Some(given),
            }
        }
        None
    }

    fn size(&mut self) -> usize {
        let named = self.named.choose(&mut self.rng).map(|&number| number as usize);
        match named.filter(|size| (2..=MAX_ELEMENTS).contains(size) && self.rng.random_ratio(1, 3)) {
            Some(size) => size * self.rng.random_range(1..3),
            None => self.rng.random_range(2..7),
        }
    }

    /// A value of the kind that the ops take which `name` is given to.
    fn attribute(&mut self, name: &Name, sizes: &[usize]) -> Attr {
        let wanted = Expr::Attribute(name.clone());
        let role = |call: &Call| {
            let (key, value) =
                call.attrs.iter().find(|(_, value)| value.parts().any(|part| *part == wanted))?;
            let kind = call.kind.attrs.iter().find(|def| def.name == *key).map(|def| def.kind);
            (kind != Some(AttrKind::Float)).then_some(if *value == wanted { *key } else { "" })
        };
        let axis = self.rng.random_range(0..sizes.len());
        let mut list = match self.identity.left.calls().find_map(role) {
            None if self.rng.random_ratio(1, 4)
                && let Some(&number) = self.named.choose(&mut self.rng) =>
            {
                return number.into();
            }
            None => return NUMBERS[self.rng.random_range(0..NUMBERS.len())].into(),
            Some("axis") => return axis.into(),
            Some("axes") => return Attr::list([axis]),
            Some("perm") => Vec::from_iter(0..sizes.len()),
            Some(SHAPE) if self.rng.random() => {
                vec![sizes[..axis].iter().product(), sizes[axis..].iter().product()]
            }
            Some(SHAPE) => sizes.to_vec(),
            Some(_) => return self.rng.random_range(0..4usize).into(),
        };
        list.shuffle(&mut self.rng);
        Attr::list(list)
    }

    /// Changes a rank or a size that `unmet` is about.
    fn repair(&mut self, unmet: &Condition, given: &mut Given) -> Option<()> {
        let measures: Vec<_> = unmet
            .sides()
            .iter()
            .flat_map(Expr::parts)
            .filter(|part| matches!(part, Expr::Measure(..)))
            .collect();
        let Expr::Measure(name, axis) = measures.choose(&mut self.rng)? else { return None };
        let sides = unmet.sides().iter().filter_map(|side| given.dim(side).ok()?.as_usize());
        let near: Vec<usize> = sides
            .flat_map(|side| [side, side, side + 1, side.saturating_sub(1)])
            .chain([self.size()])
            .collect();
        let value = *near.choose(&mut self.rng)?;
        let shape = given.shapes.get_mut(name)?;
        let Some(axis) = *axis else {
            let padded = std::iter::repeat_n(Dim::from(2usize), MAX_RANK).chain(shape.clone());
            *shape = Shape::from_iter(padded.skip(MAX_RANK + shape.len() - value.min(MAX_RANK)));
            return Some(());
        };
        let at = usize::try_from(if axis < 0 { axis + shape.len() as i64 } else { axis }).ok()?;
        let old = std::mem::replace(shape.get_mut(at)?, value.clamp(1, MAX_ELEMENTS).into());
        // Other axes may have to stay equal to this one.
        if old != 1 && value > 1 {
            let equal = given.shapes.values_mut().flatten().filter(|size| **size == old);
            equal.for_each(|size| *size = value.min(MAX_ELEMENTS).into());
        }
        Some(())
    }
}

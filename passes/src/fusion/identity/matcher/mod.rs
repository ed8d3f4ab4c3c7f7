//! Finding a pattern, whatever the order, the bracketing and the constant factors of its sums and products.
//!
//! A part of the pattern is matched up to a scale: a result `(bindings, s)` says that the class is `s` times the
//! part. Scales multiply on the way up, until an op such as `exp` needs them to be 1. One that depends on an
//! attribute gives an equation there.

mod ops;
mod terms;

use std::cell::RefCell;

use egg::Id;
use eggfuse_dialects::declared::{Call, Expr, Name};
use eggfuse_ir::OpKind;

use super::equations::{ONE, power, times};
use super::found::{Bindings, Bound, Found, Rest};
use super::pattern::{Form, Part, Pattern, Patterns};
use crate::fusion::budgets::{COMPARISONS, Fuel};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::numerics::equal;
use crate::fusion::views::{Cubic, Product, Sum};

type Scaled<'p> = (Bindings<'p>, Expr);

/// Where a part stands. Inside a product or a sum, both it and the class have been taken apart in that way already.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Operand,
    Factor,
    Term,
}

struct Matcher<'g, 'p> {
    g: &'g Graph,
    pattern: &'p Pattern,
    /// A class that holds this op is not taken apart.
    closed: Option<OpKind>,
    fuel: RefCell<Fuel>,
    /// What is being matched. Both the pattern and the graph may have cycles.
    path: RefCell<Vec<(Part, Id)>>,
}

/// Each match of all or part of `node`.
pub(super) fn find<'p>(
    g: &Graph,
    patterns: &'p Patterns,
    node: &Node,
    closed: Option<OpKind>,
) -> Vec<Found<'p>> {
    let pattern = patterns.of(node.ty.elem());
    let matcher = Matcher { g, pattern, closed, fuel: COMPARISONS.fuel().into(), path: RefCell::default() };
    pattern.parts[pattern.root].iter().flat_map(|form| matcher.root(form, node).unwrap_or_default()).collect()
}

impl<'p> Matcher<'_, 'p> {
    fn root(&self, form: &'p Form, node: &Node) -> Option<Vec<Found<'p>>> {
        let (g, start) = (self.g, Bindings::new(node.ty.elem()));
        let product = Product::of_node(g, node);
        let whole = match form {
            Form::Op(call, operands) => {
                let inner = product.map(|own| self.multiples(own)).unwrap_or_default();
                let inner = inner.into_iter().filter(|&(_, factor)| factor != 1.0);
                [self.op(call, operands, node, &start), self.scaled_ops(call, operands, inner, &start)]
                    .concat()
            }
            Form::Product(constant, factors) if let Some(product) = product => {
                return Some(self.among_factors(constant, factors, product, start));
            }
            Form::Sum(constant, terms) => {
                return Some(self.among_terms(constant, terms, Sum::of_node(g, node)?, start));
            }
            _ => {
                let (constant, part) =
                    form.as_multiple().filter(|&(_, part)| self.pattern.variable(part).is_none())?;
                let matches =
                    self.part(part, g.egraph.lookup(node.clone())?, Place::Factor, &start).into_iter();
                matches
                    .map(|(bindings, scale)| (bindings, times(scale, power(constant.clone(), -1.0))))
                    .collect()
            }
        };
        let exact =
            whole.into_iter().filter_map(|(bindings, scale)| bindings.equating(scale, ONE)?.solved(g));
        Some(exact.map(|bindings| Found { bindings, rest: None }).collect())
    }

    fn among_factors(
        &self,
        constant: &Expr,
        factors: &[(Part, f64)],
        product: Product,
        start: Bindings<'p>,
    ) -> Vec<Found<'p>> {
        // Any product has a factor 2 in it, if it may keep a factor ½. So that needs more to go by.
        let has_op = factors.iter().any(|&(part, _)| self.pattern.variable(part).is_none());
        let is_distinctive = *constant == ONE || (has_op && factors.len() > 1);
        let found = |(bindings, scale, rest): (_, _, Product)| {
            let (bindings, scale) = self.solved(bindings, scale)?;
            let rest = rest.joined_to(scale, 1.0)?.tidied(self.g);
            let may_stay = rest.has_unit_constant() || (is_distinctive && !bindings.is_rescaled);
            may_stay.then_some(Found { bindings, rest: Some(Rest::Factors(rest)) })
        };
        let product = product.reaching(factors.len(), self.closed);
        self.product(constant, factors, product, start, true).into_iter().filter_map(found).collect()
    }

    fn among_terms(
        &self,
        constant: &Expr,
        terms: &[(Part, f64)],
        sum: Sum,
        start: Bindings<'p>,
    ) -> Vec<Found<'p>> {
        let found = |(bindings, scale, rest)| {
            let (bindings, scale) = self.solved(bindings, scale)?;
            (scale == 1.0 || !bindings.is_rescaled)
                .then_some(Found { bindings, rest: Some(Rest::Terms(rest, scale)) })
        };
        let sum = sum.reaching(terms.len(), self.closed);
        self.sum(constant, terms, sum, start, true).into_iter().filter_map(found).collect()
    }

    /// With the value of `scale`. An attribute that scales the whole takes it up, if it is free to.
    fn solved(&self, bindings: Bindings<'p>, scale: Expr) -> Option<(Bindings<'p>, f64)> {
        if let Some(exact) = bindings.clone().equating(scale.clone(), ONE).and_then(|own| own.solved(self.g))
        {
            return Some((exact, 1.0));
        }
        let bindings = bindings.solved(self.g)?;
        let scale = bindings.given.number(&scale).ok().filter(|scale| scale.is_normal())?;
        Some((bindings, scale))
    }

    /// The matches of an op in each of `bases`, scaled by the factor that comes with it.
    fn scaled_ops(
        &self,
        call: &'p Call,
        operands: &[Part],
        bases: impl IntoIterator<Item = (Id, f64)>,
        bindings: &Bindings<'p>,
    ) -> Vec<Scaled<'p>> {
        let mut matches = Vec::new();
        for (base, factor) in bases {
            let own = self.g.nodes(base).iter().flat_map(|node| self.op(call, operands, node, bindings));
            matches.extend(own.map(|(bindings, scale)| (bindings, times(scale, Expr::Number(factor)))));
        }
        matches
    }

    fn spend(&self) -> Option<()> {
        self.fuel.borrow_mut().spend(self.g).map(drop)
    }

    /// Each `(x, c)` for which `product` is `c x`.
    fn multiples(&self, product: Product) -> Vec<(Id, f64)> {
        let found =
            product.reaching(0, None).find_beside(self.g, 0, |class, power| (power == 1.0).then_some(class));
        found.into_iter().map(|(class, rest)| (class, rest.constant)).collect()
    }

    /// The matches in which `class` is `scale` times `part`.
    fn exactly(&self, part: Part, class: Id, scale: &Expr, bindings: Bindings<'p>) -> Vec<Bindings<'p>> {
        if let Some(constant) = self.pattern.constant(part) {
            let number = self.g.number(class).filter(|_| !self.g.elem(class).is_integer());
            let wanted = times(scale.clone(), constant.clone());
            return Vec::from_iter(number.and_then(|number| bindings.equating(Expr::Number(number), wanted)));
        }
        let matches = self.part(part, class, Place::Operand, &bindings).into_iter();
        matches.filter_map(|(bindings, own)| bindings.equating(own, scale.clone())).collect()
    }

    fn part(&self, part: Part, class: Id, place: Place, bindings: &Bindings<'p>) -> Vec<Scaled<'p>> {
        let visit = (part, self.g.find(class));
        // A rule is tested on floats, and need not hold where division truncates and sums wrap.
        if self.g.elem(class).is_integer() || self.path.borrow().contains(&visit) {
            return Vec::new();
        }
        self.path.borrow_mut().push(visit);
        let mut matches = Vec::new();
        for form in &self.pattern.parts[part] {
            for found in self.form(form, visit.1, place, bindings) {
                if !matches.contains(&found) {
                    matches.push(found);
                }
            }
        }
        self.path.borrow_mut().pop();
        matches
    }

    fn form(&self, form: &'p Form, class: Id, place: Place, bindings: &Bindings<'p>) -> Vec<Scaled<'p>> {
        let g = self.g;
        let whole = |(bindings, scale, _)| (bindings, scale);
        match form {
            Form::Variable(name) => self.variable(name, class, bindings),
            Form::Constant(constant) => {
                let found = g
                    .number(class)
                    .and_then(|own| bindings.clone().equating(Expr::Number(own), constant.clone()));
                Vec::from_iter(found.map(|bindings| (bindings, ONE)))
            }
            Form::Op(call, operands) => {
                let bases = if place == Place::Operand { self.bases(class) } else { vec![(class, 1.0)] };
                self.scaled_ops(call, operands, bases, bindings)
            }
            Form::Product(constant, factors) if place != Place::Factor => {
                let product = Product::of(g, class).reaching(factors.len(), None);
                self.product(constant, factors, product, bindings.clone(), false)
                    .into_iter()
                    .map(whole)
                    .collect()
            }
            Form::Sum(constant, terms) if place != Place::Term => {
                let sum = Sum::of(g, class).reaching(terms.len(), None);
                let matches = self.sum(constant, terms, sum, bindings.clone(), false).into_iter();
                matches.map(|(bindings, scale, _)| (bindings, scale)).collect()
            }
            Form::Cubic(name, coefficients) => self.cubic(name, coefficients, class, bindings),
            Form::Product(..) | Form::Sum(..) => Vec::new(),
        }
    }

    /// The class itself, and what it is a multiple of.
    fn bases(&self, class: Id) -> Vec<(Id, f64)> {
        let inner = self.multiples(Product::of(self.g, class)).into_iter().filter(|&(base, _)| base != class);
        [(class, 1.0)].into_iter().chain(inner).collect()
    }

    fn variable(&self, name: &Name, class: Id, bindings: &Bindings<'p>) -> Vec<Scaled<'p>> {
        let g = self.g;
        let again = match bindings.tensors.get(name) {
            None => {
                let bind = |(base, factor)| {
                    Some((bindings.clone().binding(g, name, Bound::Class(base))?, Expr::Number(factor)))
                };
                return self.bases(class).into_iter().filter_map(bind).collect();
            }
            Some(&Bound::Class(own)) if g.same(own, class) => Some((bindings.clone(), ONE)),
            Some(&Bound::Class(own)) => {
                let rest = Product::of(g, class).cancel(g, own, 1.0).filter(|rest| rest.terms.is_empty());
                rest.map(|rest| (bindings.clone(), Expr::Number(rest.constant)))
            }
            Some(Bound::Number { .. }) => g
                .number(class)
                .and_then(|own| bindings.clone().equating(Expr::Number(own), Expr::Attribute(name.clone())))
                .map(|bindings| (bindings, ONE)),
            Some(Bound::Product(_) | Bound::Sum(_)) => None,
        };
        Vec::from_iter(again.and_then(|(bindings, scale)| Some((bindings.using(name)?, scale))))
    }

    fn cubic(&self, name: &Name, wanted: &[f64; 4], class: Id, bindings: &Bindings<'p>) -> Vec<Scaled<'p>> {
        let mut matches = Vec::new();
        let degree = if wanted[3] == 0.0 { 2 } else { 3 };
        for (x, Cubic(found)) in Cubic::readings(self.g, class) {
            let scale = found[degree] / wanted[degree];
            if scale.is_normal()
                && found.iter().zip(wanted).all(|(&a, b)| equal(self.g.elem(class), a, scale * b))
            {
                let exact = self.variable(name, x, bindings).into_iter().filter(|(_, own)| *own == ONE);
                matches.extend(exact.map(|(bindings, _)| (bindings, Expr::Number(scale))));
            }
        }
        matches
    }
}

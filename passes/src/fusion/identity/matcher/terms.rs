//! Matching the factors of a product and the terms of a sum, one at a time and in any order.

use egg::Id;
use eggfuse_dialects::declared::Expr;

use super::{Matcher, Place};
use crate::fusion::identity::equations::{ONE, ZERO, plus, power, times};
use crate::fusion::identity::found::{Bindings, Bound};
use crate::fusion::identity::pattern::Part;
use crate::fusion::views::{Additive, Algebra, Multiplicative, Product, Sum, Terms};

/// A product or a sum that is partly matched.
#[derive(Clone)]
struct Progress<'p, A> {
    bindings: Bindings<'p>,
    /// The parts that are still to be found, with their powers or weights.
    wanted: Vec<(Part, f64)>,
    /// What is left to find them in.
    rest: Terms<A>,
    /// Of the pattern.
    constant: Expr,
    /// That of the parts so far. A sum has none before its first.
    scale: Option<Expr>,
}

impl<'p> Matcher<'_, 'p> {
    /// Finds all the parts with `step`. Ops come first and unbound variables last, so that few choices are open.
    fn complete<A: Algebra>(
        &self,
        start: Progress<'p, A>,
        step: impl Fn(Progress<'p, A>, Part, f64) -> Vec<Progress<'p, A>>,
    ) -> Vec<Progress<'p, A>> {
        let (mut pending, mut complete) = (vec![start], Vec::new());
        while let Some(mut own) = pending.pop() {
            let freedom = |&at: &usize| {
                self.pattern.variable(own.wanted[at].0).map(|name| !own.bindings.tensors.contains_key(name))
            };
            match (0..own.wanted.len()).min_by_key(freedom) {
                None => complete.push(own),
                Some(at) if self.spend().is_some() => {
                    let (part, weight) = own.wanted.remove(at);
                    pending.extend(step(own, part, weight).into_iter().rev());
                }
                Some(_) => break,
            }
        }
        complete
    }

    /// Each `(bindings, s, rest)` for which `product` is `s` times the pattern times `rest`.
    pub(super) fn product(
        &self,
        constant: &Expr,
        factors: &[(Part, f64)],
        product: Product,
        bindings: Bindings<'p>,
        may_leave: bool,
    ) -> Vec<(Bindings<'p>, Expr, Product)> {
        let start = Progress {
            bindings,
            wanted: factors.into(),
            rest: product,
            constant: constant.clone(),
            scale: None,
        };
        let complete =
            self.complete(start, |own, part, exponent| self.factor(own, part, exponent, may_leave));
        let whole = complete.into_iter().filter(|own| may_leave || own.rest.terms.is_empty());
        let scaled = |Progress { bindings, mut rest, constant, scale, .. }: Progress<'p, _>| {
            let found = times(Expr::Number(std::mem::replace(&mut rest.constant, 1.0)), scale.unwrap_or(ONE));
            (bindings, times(found, power(constant, -1.0)), rest)
        };
        whole.map(scaled).collect()
    }

    fn factor(
        &self,
        own: Progress<'p, Multiplicative>,
        part: Part,
        exponent: f64,
        may_leave: bool,
    ) -> Vec<Progress<'p, Multiplicative>> {
        let g = self.g;
        let next = |bindings, rest, scale: Expr| {
            let scale = Some(times(own.scale.clone().unwrap_or(ONE), power(scale, exponent)));
            Progress { bindings, rest, scale, wanted: own.wanted.clone(), constant: own.constant.clone() }
        };
        // A higher power has a whole factor to spare. It has no root to spare, since its base may be negative.
        let fits = |class, found: f64| {
            (found == exponent || (exponent.abs() == 1.0 && found / exponent > 1.0)).then_some((class, found))
        };
        let splits = || {
            own.rest.find(g, fits).into_iter().map(|((class, found), rest)| {
                (class, if found == exponent { rest } else { rest.with(g, class, found - exponent) })
            })
        };
        let Some(name) = self.pattern.variable(part) else {
            // A root is not taken apart as a whole power is.
            let place = if exponent.fract() == 0.0 { Place::Factor } else { Place::Operand };
            let matches = |(class, rest): (Id, Product)| {
                let found = self.part(part, class, place, &own.bindings).into_iter();
                found.map(move |(bindings, scale)| next(bindings, rest.clone(), scale))
            };
            return splits().flat_map(matches).collect();
        };
        let bind = |bound| own.bindings.clone().binding(g, name, bound);
        let as_number =
            |bindings| next(bindings, own.rest.clone(), power(Expr::Attribute(name.clone()), -1.0));
        match own.bindings.tensors.get(name) {
            Some(&Bound::Class(x)) => {
                let mut bindings = own.bindings.clone();
                let rest =
                    splits().find(|&(class, _)| g.same(class, x)).map(|(_, rest)| rest).or_else(|| {
                        bindings.is_rescaled |= g.scaled(x).0 != 1.0;
                        own.rest.cancel(g, x, exponent).filter(|_| exponent.fract() == 0.0)
                    });
                Vec::from_iter(
                    bindings.using(name).zip(rest).map(|(bindings, rest)| next(bindings, rest, ONE)),
                )
            }
            Some(Bound::Number { .. }) => vec![as_number(own.bindings.clone())],
            Some(Bound::Product(_) | Bound::Sum(_)) => Vec::new(),
            None => {
                let mut choices: Vec<_> = splits()
                    .filter_map(|(class, rest)| Some(next(bind(Bound::Class(class))?, rest, ONE)))
                    .collect();
                if !may_leave && own.wanted.is_empty() && exponent == 1.0 && own.rest.terms.len() > 1 {
                    let (mut all, mut none) = (own.rest.clone(), own.rest.clone());
                    all.constant = 1.0;
                    none.terms.clear();
                    choices.extend(bind(Bound::Product(all)).map(|bindings| next(bindings, none, ONE)));
                }
                choices.extend(bind(Bound::Number { neutral: 1.0 }).map(as_number));
                choices
            }
        }
    }

    /// Each `(bindings, s, rest)` for which `sum` is `s` times the pattern plus `rest`.
    pub(super) fn sum(
        &self,
        constant: &Expr,
        terms: &[(Part, f64)],
        sum: Sum,
        bindings: Bindings<'p>,
        may_leave: bool,
    ) -> Vec<(Bindings<'p>, Expr, Sum)> {
        let start =
            Progress { bindings, wanted: terms.into(), rest: sum, constant: constant.clone(), scale: None };
        let mut matches = Vec::new();
        for own in self.complete(start, |own, part, weight| self.term(own, part, weight, may_leave)) {
            let Some(scale) = own.scale.filter(|_| may_leave || own.rest.terms.is_empty()) else { continue };
            if may_leave && own.constant == ZERO {
                matches.push((own.bindings, scale, own.rest));
                continue;
            }
            // The constant may be bracketed with one of the other terms.
            let opened = self
                .splits(&own.rest)
                .into_iter()
                .map(|((class, weight), rest)| rest.with(self.g, class, weight));
            let wanted = times(scale.clone(), own.constant);
            for mut rest in
                [own.rest.clone()].into_iter().chain(opened.filter(|rest| rest.constant != own.rest.constant))
            {
                let found = Expr::Number(std::mem::take(&mut rest.constant));
                matches.extend(
                    own.bindings
                        .clone()
                        .equating(found, wanted.clone())
                        .map(|own| (own, scale.clone(), rest)),
                );
            }
        }
        matches
    }

    fn splits(&self, sum: &Sum) -> Vec<((Id, f64), Sum)> {
        sum.find(self.g, |class, weight| Some((class, weight)))
    }

    fn term(
        &self,
        own: Progress<'p, Additive>,
        part: Part,
        weight: f64,
        may_leave: bool,
    ) -> Vec<Progress<'p, Additive>> {
        let g = self.g;
        // The sum has `found` times the part, and every term must show the same scale.
        let next = |bindings: Bindings<'p>, rest, found: Expr| {
            let scale = times(found, Expr::Number(weight.recip()));
            let (bindings, scale) = match &own.scale {
                Some(first) => (bindings.equating(scale, first.clone())?, first.clone()),
                None => (bindings, scale),
            };
            Some(Progress {
                bindings,
                rest,
                scale: Some(scale),
                wanted: own.wanted.clone(),
                constant: own.constant.clone(),
            })
        };
        let splits = self.splits(&own.rest).into_iter();
        let Some(name) = self.pattern.variable(part) else {
            let matches = |((class, found), rest): ((Id, f64), Sum)| {
                let matches = self.part(part, class, Place::Term, &own.bindings).into_iter();
                matches.filter_map(move |(bindings, scale)| {
                    next(bindings, rest.clone(), times(Expr::Number(found), scale))
                })
            };
            return splits.flat_map(matches).collect();
        };
        let bind = |bound| own.bindings.clone().binding(g, name, bound);
        let as_number = |bindings| {
            let constant =
                plus(own.constant.clone(), times(Expr::Attribute(name.clone()), Expr::Number(weight)));
            Progress { bindings, constant, ..own.clone() }
        };
        match own.bindings.tensors.get(name) {
            Some(&Bound::Class(x)) => {
                let mut found: Vec<_> = splits
                    .filter(|((class, _), _)| g.same(*class, x))
                    .map(|((_, found), rest)| (found, rest))
                    .collect();
                if found.is_empty() {
                    let expected =
                        weight * if let Some(Expr::Number(scale)) = own.scale { scale } else { 1.0 };
                    found.extend(own.rest.cancel(g, x, expected).map(|rest| (expected, rest)));
                }
                let step = |(found, rest)| next(own.bindings.clone().using(name)?, rest, Expr::Number(found));
                found.into_iter().filter_map(step).collect()
            }
            Some(Bound::Number { .. }) => vec![as_number(own.bindings.clone())],
            Some(Bound::Product(_) | Bound::Sum(_)) => Vec::new(),
            None => {
                let step =
                    |((class, found), rest)| next(bind(Bound::Class(class))?, rest, Expr::Number(found));
                let mut choices: Vec<_> = splits.filter_map(step).collect();
                let count = own.rest.terms.len() + usize::from(own.rest.constant != 0.0);
                if !may_leave && own.wanted.is_empty() && own.constant == ZERO && count > 1 {
                    let all = bind(Bound::Sum(own.rest.clone()));
                    choices.extend(all.and_then(|bindings| next(bindings, Sum::empty(own.rest.elem), ONE)));
                }
                choices.extend(bind(Bound::Number { neutral: 0.0 }).map(as_number));
                choices
            }
        }
    }
}

//! The forms of an expression, with its sums and products flattened.

use egg::Id;
use eggfuse_dialects::declared::{Call, Expr, Name};
use eggfuse_dialects::prim::{Binary, Unary};
use eggfuse_ir::{Elem, OpKind};
use rustc_hash::FxHashMap;

use super::equations::{ONE, plus, power, times};
use super::scratch::Scratch;
use crate::fusion::budgets::FORMS;
use crate::fusion::views::{Algebra, Cubic, Product, Sum, Terms};
use crate::sort::sort_few;

/// A position in [`Pattern::parts`].
pub(super) type Part = usize;
/// Each with its power or its coefficient.
type Weighted<T> = Vec<(T, f64)>;

#[derive(PartialEq)]
pub(super) enum Form {
    Variable(Name),
    Constant(Expr),
    /// The call has only its attributes.
    Op(Call, Vec<Part>),
    /// A constant times powers.
    Product(Expr, Weighted<Part>),
    /// A constant plus multiples.
    Sum(Expr, Weighted<Part>),
    Cubic(Name, [f64; 4]),
}

impl Form {
    pub(super) fn as_multiple(&self) -> Option<(&Expr, Part)> {
        match self {
            Form::Product(constant, factors) if let [(part, 1.0)] = factors[..] => Some((constant, part)),
            _ => None,
        }
    }
}

pub(super) struct Pattern {
    /// The equal forms of each part. A part may be among the operands of its own forms.
    pub parts: Vec<Vec<Form>>,
    pub root: Part,
}

/// How closely constants must agree depends on their type, and so the forms do too.
pub(super) struct Patterns {
    single: Pattern,
    double: Pattern,
}

impl Patterns {
    pub(super) fn new(scratch: impl Fn(Elem) -> Scratch) -> Patterns {
        Patterns { single: Pattern::of(&scratch(Elem::F32)), double: Pattern::of(&scratch(Elem::F64)) }
    }

    pub(super) fn of(&self, elem: Elem) -> &Pattern {
        if elem == Elem::F64 { &self.double } else { &self.single }
    }

    pub(super) fn starts_at(&self, kind: OpKind) -> bool {
        use Binary::{Add, Div, Mul, Pow, Sub};
        let starts = |own: &Pattern| {
            // The factor of a multiple may be inside its op, as in a clamp.
            let inner = own.parts[own.root].iter().filter_map(Form::as_multiple).map(|(_, part)| part);
            let mut forms = inner.chain([own.root]).flat_map(|part| &own.parts[part]);
            forms.any(|form| matches!(form, Form::Op(call, _) if call.kind == kind))
        };
        matches!(Binary::of(kind), Some(Add | Sub | Mul | Div | Pow))
            || matches!(Unary::of(kind), Some(Unary::Neg | Unary::Sqrt))
            || starts(&self.single)
            || starts(&self.double)
    }
}

impl Pattern {
    fn of(scratch: &Scratch) -> Pattern {
        let places = scratch.classes().into_keys().zip(0..).collect();
        let reader = Reader { scratch, places };
        let parts = scratch.classes().into_keys().map(|class| reader.forms(class)).collect();
        Pattern { parts, root: reader.places[&scratch.g.find(scratch.root)] }
    }

    pub(super) fn variable(&self, part: Part) -> Option<&Name> {
        if let [Form::Variable(name)] = &self.parts[part][..] { Some(name) } else { None }
    }

    pub(super) fn constant(&self, part: Part) -> Option<&Expr> {
        if let [Form::Constant(expr)] = &self.parts[part][..] { Some(expr) } else { None }
    }
}

struct Reader<'a> {
    scratch: &'a Scratch,
    places: FxHashMap<Id, Part>,
}

impl Reader<'_> {
    fn forms(&self, class: Id) -> Vec<Form> {
        let g = &self.scratch.g;
        match self.scratch.atom(class) {
            Some(Expr::Tensor(name)) => return vec![Form::Variable(name)],
            Some(constant) => return vec![Form::Constant(constant)],
            None => {}
        }
        let whole = g
            .nodes(class)
            .iter()
            .filter(|node| Product::of_node(g, node).is_none() && Sum::of_node(g, node).is_none());
        let ops = whole.filter_map(|node| self.scratch.call(node));
        let ops =
            ops.map(|(call, operands)| Form::Op(call, operands.iter().map(|x| self.places[x]).collect()));
        let products = self.flattened(class, 1.0, &mut Vec::new()).into_iter().map(|own| self.product(&own));
        let sums = self.flattened(class, 1.0, &mut Vec::new()).into_iter().filter_map(|own| self.sum(&own));
        let cubics = Cubic::readings(g, class).into_iter().filter_map(|(x, Cubic(coefficients))| {
            let Expr::Tensor(name) = self.scratch.atom(x)? else { return None };
            let is_mixed = coefficients[1..].iter().filter(|&&coefficient| coefficient != 0.0).count() > 1;
            is_mixed.then_some(Form::Cubic(name, coefficients))
        });
        let mut forms = Vec::new();
        for form in ops.chain(products).chain(sums).chain(cubics) {
            if !forms.contains(&form) {
                forms.push(form);
            }
        }
        forms
    }

    /// The ways to take `class` apart, as far as it goes. `path` has the classes that it is inside of.
    fn flattened<A: Algebra>(&self, class: Id, weight: f64, path: &mut Vec<Id>) -> Vec<Terms<A>> {
        let g = &self.scratch.g;
        let none = Terms::<A>::empty(g.elem(class));
        let is_whole =
            |node| A::open(g, node, weight, none.clone()).is_none() && !g.is_transparent(node, g.elem(class));
        let is_atom = self.scratch.atom(class).is_some();
        let mut ways = Vec::new();
        if is_atom || (!path.is_empty() && g.nodes(class).iter().any(is_whole)) {
            ways.push(none.clone().with(g, class, weight));
        }
        if is_atom || path.contains(&class) {
            return ways;
        }
        path.push(class);
        for inner in none.clone().reaching(0, None).openings(g, class, weight) {
            if !g.allows(&FORMS, ways.len() + 1) {
                break;
            }
            let mut own = Vec::from_iter(none.clone().joined_to(inner.constant, 1.0));
            for &(term, weight) in &inner.terms {
                let choices = self.flattened::<A>(term, weight, path);
                let merged =
                    own.iter().flat_map(|start| choices.iter().filter_map(|choice| start.merged(g, choice)));
                own = merged.take(FORMS.limit).collect();
            }
            ways.extend(own);
        }
        path.pop();
        ways
    }

    /// The terms that are numbers, and the others in an order that does not depend on the bracketing.
    fn sorted<A: Algebra>(&self, terms: &Terms<A>) -> (Weighted<Expr>, Weighted<Part>) {
        let (mut numbers, mut parts) = (Vec::new(), Vec::new());
        for &(class, weight) in &terms.terms {
            match self.scratch.atom(class).filter(|atom| !matches!(atom, Expr::Tensor(_))) {
                Some(number) => numbers.push((number, weight)),
                None => parts.push((self.places[&class], weight)),
            }
        }
        sort_few(&mut parts, |&(part, _)| part);
        (numbers, parts)
    }

    fn product(&self, product: &Product) -> Form {
        /// Up to this, a whole power is so many factors, which a graph may have in different places.
        const REPEATS: f64 = 4.0;
        let (numbers, parts) = self.sorted(product);
        let constant = numbers.into_iter().map(|(x, exponent)| power(x, exponent)).fold(ONE, times);
        let constant = times(Expr::Number(product.constant), constant);
        let repeated =
            |(part, exponent): (Part, f64)| match exponent.fract() == 0.0 && exponent.abs() <= REPEATS {
                true => vec![(part, exponent.signum()); exponent.abs() as usize],
                false => vec![(part, exponent)],
            };
        match parts.is_empty() {
            true => Form::Constant(constant),
            false => Form::Product(constant, parts.into_iter().flat_map(repeated).collect()),
        }
    }

    /// `None` for a mere multiple, which is a product too.
    fn sum(&self, sum: &Sum) -> Option<Form> {
        let (numbers, parts) = self.sorted(sum);
        let is_multiple = parts.len() == 1 && numbers.is_empty() && sum.constant == 0.0;
        let numbers = numbers.into_iter().map(|(x, weight)| times(x, Expr::Number(weight)));
        (!is_multiple && !parts.is_empty())
            .then(|| Form::Sum(numbers.fold(Expr::Number(sum.constant), plus), parts))
    }
}

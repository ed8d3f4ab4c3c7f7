//! Sums, differences and products of dimensions.

use std::ops::{Add, Mul, Neg, Sub};

use super::{Dim, Monomial, Repr};

impl Dim {
    fn plus(&self, other: &Dim) -> Dim {
        match (&self.0, &other.0) {
            (Repr::Constant(a), Repr::Constant(b)) => a.saturating_add(*b).into(),
            (Repr::Constant(0), _) => other.clone(),
            (_, Repr::Constant(0)) => self.clone(),
            _ => Dim::from_terms(self.terms().chain(other.terms()).map(|(atoms, c)| (atoms.into(), c))),
        }
    }

    fn minus(&self, other: &Dim) -> Dim {
        match (&self.0, &other.0) {
            (Repr::Constant(a), Repr::Constant(b)) => a.saturating_sub(*b).into(),
            _ => self.plus(&-other),
        }
    }

    fn times(&self, other: &Dim) -> Dim {
        match (&self.0, &other.0) {
            (Repr::Constant(a), Repr::Constant(b)) => a.saturating_mul(*b).into(),
            (Repr::Constant(1), _) => other.clone(),
            (_, Repr::Constant(1)) => self.clone(),
            (Repr::Constant(factor), Repr::Sum(terms)) | (Repr::Sum(terms), Repr::Constant(factor))
                if *factor != 0 =>
            {
                let scaled = terms.iter().map(|(atoms, c)| (atoms.clone(), c.saturating_mul(*factor)));
                Dim(Repr::Sum(scaled.collect()))
            }
            _ => Dim::from_terms(self.terms().flat_map(|(left, a)| {
                other.terms().map(move |(right, b)| {
                    let mut atoms: Monomial = left.iter().chain(right).cloned().collect();
                    atoms.sort();
                    (atoms, a.saturating_mul(b))
                })
            })),
        }
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $by:ident),*) => {$(
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$by(&other.into())
            }
        }

        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$by(&other.into())
            }
        }
    )*};
}
arithmetic!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self.times(&Dim::constant(-1))
    }
}

impl<T: Into<Dim>> std::iter::Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(dims: I) -> Dim {
        // Adding one at a time would copy the terms so far for each.
        let mut constant = 0i64;
        let mut terms = Vec::new();
        for dim in dims {
            match dim.into().0 {
                Repr::Constant(value) => constant = constant.saturating_add(value),
                Repr::Sum(own) => terms.extend_from_slice(&own),
            }
        }
        if terms.is_empty() { constant.into() } else { Dim::from_terms(terms) + constant }
    }
}

impl<T: Into<Dim>> std::iter::Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(Dim::ONE, Mul::mul)
    }
}

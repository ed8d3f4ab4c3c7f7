//! The names that printed values get.

use std::fmt::{self, Display};
use std::sync::Arc;

use cranelift_entity::SecondaryMap;

use super::lexer::is_suffix;
use super::literal::commas;
use crate::{Function, RegionId, Value};

fn is_number(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_digit())
}

/// The name of output `index` when the text gives none: that of the returned value, unless it is a number or,
/// as in MLIR's `%0#1`, has one.
pub(super) fn default_output(index: usize, value: &str) -> Arc<str> {
    if is_number(value) || value.contains('#') { format!("output_{index}").into() } else { value.into() }
}

/// Parameters keep their names where they can. All other values are numbered in the order they are printed.
pub(super) struct Names {
    names: SecondaryMap<Value, Option<Box<str>>>,
    next: usize,
}

impl Names {
    /// `can_keep` says which parameter names the syntax allows.
    pub(super) fn new(function: &Function, can_keep: impl Fn(&str) -> bool) -> Names {
        let mut names = Names { names: SecondaryMap::new(), next: 0 };
        for (index, (param, &value)) in function.params.iter().zip(&function.body().args).enumerate() {
            let name = &*param.name;
            let could_collide = is_number(name.strip_prefix("arg").unwrap_or(name));
            let keep = is_suffix(name) && can_keep(name) && !could_collide;
            names.names[value] = Some(if keep { name.into() } else { format!("arg{index}").into() });
        }
        names.number_ops(function, Function::BODY);
        names
    }

    fn number_ops(&mut self, function: &Function, region: RegionId) {
        for op in function.ops(region) {
            self.number(&op.results);
            for &inner in &op.regions {
                self.number(&function[inner].args);
                self.number_ops(function, inner);
            }
        }
    }

    fn number(&mut self, values: &[Value]) {
        for &value in values {
            self.names[value] = Some(self.next.to_string().into());
            self.next += 1;
        }
    }

    /// The name without its `%`. IR that fails verification still prints, for whoever debugs the pass.
    pub(super) fn bare(&self, value: Value) -> &str {
        self.names[value].as_deref().unwrap_or("<undefined>")
    }

    pub(super) fn of(&self, value: Value) -> impl Display {
        fmt::from_fn(move |f| write!(f, "%{}", self.bare(value)))
    }

    pub(super) fn list(&self, values: &[Value]) -> impl Display {
        commas(values.iter().map(|&value| self.of(value)))
    }

    /// `%a, %b = `, or nothing for no results.
    pub(super) fn results(&self, values: &[Value]) -> impl Display {
        fmt::from_fn(move |f| if values.is_empty() { Ok(()) } else { write!(f, "{} = ", self.list(values)) })
    }
}

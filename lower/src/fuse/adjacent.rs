//! A nest joins the one before it if it reads that one's results point by point.
//!
//! This covers a value that must reach memory anyway, such as a residual sum that is both kept and normalised.

use eggfuse_dialects::loops::{Body, Nest, Program, Step, Work};

use super::append::{absorb, appended, can_write_early};
use super::{Buffers, store_to};
use crate::usage::{self, Usages};

pub(crate) fn merge_loops(program: &mut Program) {
    let mut usage = usage::usage(program);
    program.rewrite_blocks(|steps, buffers| {
        for step in std::mem::take(steps) {
            let joined = match (steps.last(), &step.work) {
                (Some(Step { work: Work::Nest(first), .. }), Work::Nest(second)) => {
                    join(first, second, buffers, &usage)
                }
                _ => None,
            };
            match steps.last_mut().zip(joined) {
                Some((host, body)) => absorb(host, &step, body, buffers, &mut usage),
                None => steps.push(step),
            }
        }
    });
}

fn join(first: &Nest, second: &Nest, buffers: &Buffers, usage: &Usages) -> Option<Body> {
    let mut stores = first.body.stores.iter().chain(&second.body.stores);
    let can_move = stores.all(|store| can_write_early(store.view.buffer, buffers, usage));
    let reads_first = second.body.loads().any(|(view, _)| store_to(&first.body, view.buffer).is_some());
    // Beside a reduction, an index would be checked even for a row that is empty.
    let checks = first.body.checks_indices() && second.body.reduces();
    if first.extents != second.extents || checks || !can_move || !reads_first {
        return None;
    }
    appended(&first.body, &second.body, buffers, usage)
}

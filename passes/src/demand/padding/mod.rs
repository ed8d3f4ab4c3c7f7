//! Padding that no output depends on is not computed.
//!
//! A few ops read only some rows of an operand, and a mask says which ([`readers`]). A backward walk finds the values
//! that only such ops need ([`plan`]). A run then begins by working out the rows that any of them reads ([`live`]), and
//! those values are computed on just these rows, end to end ([`pack`]).

mod live;
mod masks;
mod pack;
mod plan;
mod readers;
mod report;
mod tokens;
mod zero;

use eggfuse_ir::{Function, Result};

use super::origins::Origins;
use masks::Masks;
use plan::Plan;
pub use report::PaddingReport;
use tokens::Space;
pub use zero::zero_padding;

/// Computes only the rows that are read, in each batch of sequences for which that saves a product.
pub fn drop_padding(function: &mut Function) -> Result<PaddingReport> {
    let mut report = PaddingReport::default();
    // State is updated in place, in an order that must stay.
    if function.outputs.iter().any(|output| output.tied.is_some()) {
        return Ok(report);
    }
    let mut surveyed = None;
    for space in Space::candidates(function) {
        let Survey { function: with_masks, origins, masks } = match &mut surveyed {
            Some(survey) => survey,
            none => none.insert(Survey::of(function)?),
        };
        let plan = Plan::new(with_masks, &space, origins, masks);
        report.add(with_masks, &space, &plan);
        if plan.saves_work() {
            pack::pack(with_masks, &space, &plan)?;
            *function = surveyed.take().expect("it was just used").function;
        }
    }
    Ok(report)
}

/// A copy of a function, with each attention's mask spelled out at its end.
struct Survey {
    function: Function,
    origins: Origins,
    masks: Masks,
}

impl Survey {
    fn of(function: &Function) -> Result<Survey> {
        let (mut function, mut origins) = (function.clone(), Origins::of(function));
        let masks = masks::spell_out(&mut function, &mut origins)?;
        Ok(Survey { function, origins, masks })
    }
}

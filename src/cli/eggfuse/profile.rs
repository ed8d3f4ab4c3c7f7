//! `--profile` and `--trace`: where the time of one run goes.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use eggfuse_ir::Location;
use eggfuse_runtime::{Machine, StepProfile};
use indexmap::IndexMap;
use serde_json::json;

use crate::{Model, Result, TensorView};

/// The fastest of a few warm runs, which is the one that other processes disturbed least.
pub(super) fn measure(model: &Model, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<StepProfile>> {
    const ENOUGH: Duration = Duration::from_millis(500);
    let start = Instant::now();
    let mut best: Option<Vec<StepProfile>> = None;
    let mut outputs = model.run(inputs)?;
    let mut places: Vec<_> = outputs.iter_mut().map(|output| output.view_mut()).collect();
    while best.is_none() || start.elapsed() < ENOUGH {
        let mut steps = Vec::new();
        model.with_run(inputs, |run| run.write_to(&mut places, Some(&mut steps)))?;
        if best.as_ref().is_none_or(|best| total(&steps) < total(best)) {
            best = Some(steps);
        }
    }
    Ok(best.unwrap_or_default())
}

fn total<'a>(steps: impl IntoIterator<Item = &'a StepProfile>) -> Duration {
    steps.into_iter().map(|step| step.time).sum()
}

/// The same kernel in repeated layers makes one row.
pub(super) fn table(steps: &[StepProfile], machine: &Machine) -> String {
    let mut kernels = IndexMap::<_, Vec<&StepProfile>>::new();
    for step in steps {
        kernels.entry((&step.name, step.operations.to_bits(), step.bytes.to_bits())).or_default().push(step);
    }
    kernels.sort_by_cached_key(|_, calls| std::cmp::Reverse(total(calls.iter().copied())));
    let mut table = format!(
        "{:>9} {:>6} {:>5} {:>8} {:>7} {:>12}  {:32} from\n",
        "ms", "share", "calls", "GFLOP/s", "GB/s", "of peak", "kernel"
    );
    let all_seconds = total(steps).as_secs_f64().max(f64::MIN_POSITIVE);
    let mut peaks = HashMap::new();
    let mut row = |calls: &[&StepProfile], number_type: Option<_>, name: &str, source: &str| {
        let seconds = total(calls.iter().copied()).as_secs_f64().max(f64::MIN_POSITIVE);
        let rate = |amount: fn(&StepProfile) -> f64| {
            calls.iter().map(|step| amount(step)).sum::<f64>() / seconds / 1e9
        };
        let share = 100.0 * seconds / all_seconds;
        let (flops, bytes) = (rate(|step| step.operations), rate(|step| step.bytes));
        let of_peak = number_type.map_or(String::new(), |number_type| {
            let peak = peaks.entry(number_type).or_insert_with(|| machine.peak(number_type));
            format!("{:.0}% {number_type:4}", 100.0 * flops * 1e9 / *peak)
        });
        let line = format!(
            "{:9.3} {share:5.1}% {:5} {flops:8.1} {bytes:7.1} {of_peak:>12}  {name:32} {source}",
            1e3 * seconds,
            calls.len()
        );
        let _ = writeln!(table, "{}", line.trim_end());
    };
    for calls in kernels.values() {
        row(calls, calls[0].number_type, &calls[0].name, &calls[0].loc.to_string());
    }
    row(&Vec::from_iter(steps), None, "total", "");
    table
}

/// Chrome's trace event format.
pub(super) fn trace(steps: &[StepProfile]) -> String {
    let microseconds = |time: Duration| 1e6 * time.as_secs_f64();
    let events = steps.iter().map(|step| {
        let sources: Vec<_> = step.loc.parts().iter().map(Location::to_string).collect();
        json!({
            "name": step.name, "ph": "X", "pid": 1, "tid": 1,
            "ts": microseconds(step.start - steps[0].start), "dur": microseconds(step.time),
            "args": {"from": sources, "operations": step.operations, "bytes": step.bytes},
        })
    });
    json!({"traceEvents": events.collect::<Vec<_>>()}).to_string()
}

//! Seeded random graphs go through every pass and back end, through text and through ONNX, and must give what
//! the reference evaluator gives. `scripts/random-graphs` makes a long run of it. Each seed gives a graph in
//! the IR, for the passes, and an ONNX model, for the guesses about sizes.
//!
//! `EGGFUSE_GRAPHS=FIRST..END` chooses the seeds. With `EGGFUSE_GRAPHS_DIR`, each graph is also saved there as
//! an ONNX file with its inputs and its expected outputs.

mod control;
mod expect;
mod generate;
mod guesses;
mod model_moves;
mod models;
mod moves;
mod patterns;
mod products;
mod routes;
mod saved;
mod shrink;

use std::ops::Range;

use eggfuse_ir::{Function, Tensor};

const MOST_FAILURES: usize = 12;

/// A function, and the inputs of each run of it.
#[derive(Clone)]
struct Case {
    function: Function,
    runs: Vec<Vec<Tensor>>,
}

/// How much the comparisons could have caught.
#[derive(Debug, Default)]
struct Tally {
    outputs: usize,
    /// With a tolerance under 0.1%.
    sharp: usize,
    /// Compared by type and shape alone.
    open: usize,
    not_through_onnx: usize,
    may_drop_nan: usize,
    /// Graphs that failed under the quick measure.
    measured_again: usize,
}

impl Tally {
    fn add(&mut self, output: &expect::Expected) {
        self.outputs += 1;
        self.sharp += usize::from(output.is_sharp());
        self.open += usize::from(output.tolerance.is_infinite());
        self.not_through_onnx += usize::from(!output.holds_in_onnx);
        self.may_drop_nan += usize::from(output.may_drop_nan);
    }
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("EGGFUSE_GRAPHS") else { return 0..400 };
    let (first, end) = range.split_once("..").expect("EGGFUSE_GRAPHS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_graphs_keep_their_answers() {
    let mut failures = 0;
    let mut tally = Tally::default();
    for seed in seeds() {
        let case = generate::case(seed);
        let mut expected = expect::outputs(&case, expect::QUICK);
        let outcome = routes::check(&case, &expected, seed, "").or_else(|_| {
            tally.measured_again += 1;
            expected = expect::outputs(&case, expect::THOROUGH);
            routes::check(&case, &expected, seed, "")
        });
        expected.iter().flatten().for_each(|output| tally.add(output));
        if let Err(failure) = outcome {
            let (small, failure) = shrink::shrink(case, failure, seed);
            eprintln!("seed {seed}: {failure}\n{}inputs: {:#?}\n", routes::text(&small.function), small.runs);
            failures += 1;
            assert!(failures < MOST_FAILURES, "too many failures to go on");
        } else {
            routes::save(&case, &expected, seed);
        }
    }
    eprintln!("{} graphs: {tally:?}", seeds().count());
    assert_eq!(failures, 0);
    assert!(
        tally.outputs < 100 || 2 * tally.sharp > tally.outputs,
        "the tolerances have become too loose to catch much"
    );
}

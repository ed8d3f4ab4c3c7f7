//! Every limit on a search. A budget counts nodes or steps, never time, so the result is the same in every run.
//!
//! Running out never makes a result wrong, but may leave a fusion unfound. So each check goes through
//! [`Graph::allows`], which notes the stop for `--explain`.

use std::fmt;

use super::graph::Graph;

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Budget {
    pub limit: usize,
    /// What is counted, in the plural.
    unit: &'static str,
}

macro_rules! budgets {
    ($($(#[$doc:meta])* $name:ident = $limit:literal, $unit:literal;)*) => {
        $($(#[$doc])* pub(super) static $name: Budget = Budget { limit: $limit, unit: $unit };)*
    };
}

budgets! {
    // The whole e-graph.
    ROUNDS = 8, "rounds of the rules";
    NODES_PER_OP = 16, "nodes of the e-graph for each op";
    /// A long chain may collapse into one class, and reading all of it at each link would take quadratic time.
    SPELLINGS = 32, "spellings of one value";

    // Extraction.
    /// A change can enable one in a class that was looked at earlier.
    CHOICE_ROUNDS = 8, "rounds of choosing";
    /// Rules can build a second chain beside a long one, which is not to be weighed again at each link.
    REVIVED = 256, "new ops in one choice";

    // Views.
    FACTORS = 16, "factors in a product";
    TERMS = 4, "terms in a sum";
    VISITS = 96, "values looked at in one search";
    /// Constant factors, roots, casts, reshapes or guards, between two values that a rule relates.
    CHAIN = 16, "ops in a row";
    /// Moving one through an op builds its operands anew, for each that stands on it.
    LAYOUTS = 4, "reshapes and transposes in a row";
    RELAID = 12, "ops between a layout and its undoing";
    VARIABLES = 24, "values tried as the variable of a polynomial";

    /// The planner tries every order. A longer chain is ordered piece by piece.
    CHAINED = 6, "factors in a chain of products";
    EINSUMS = 6, "products in a sum";
    NESTED_SUMS = 2, "sums multiplied out within one another";

    // Single rules.
    PARTS = 8, "parts of a concat";
    ROW_WIDTH = 1024, "columns in a stored permutation";

    // Rules from a file.
    MATCHES = 32, "matches of one pattern";
    /// Trying both orders of each sum and product is exponential in the depth.
    COMPARISONS = 4096, "nodes compared with one pattern";
    FORMS = 64, "forms of one sum or product in a pattern";
}

/// What is left of a budget. A copy counts the steps along one path, and a `&mut` those of a whole search.
#[derive(Clone, Copy)]
pub(super) struct Fuel {
    budget: &'static Budget,
    spent: usize,
}

impl Budget {
    pub(super) fn fuel(&'static self) -> Fuel {
        Fuel { budget: self, spent: 0 }
    }
}

impl Fuel {
    /// Takes one step, and gives what is then left.
    pub(super) fn spend(&mut self, g: &Graph) -> Option<Fuel> {
        self.spent += 1;
        g.allows(self.budget, self.spent).then_some(*self)
    }
}

impl Graph {
    /// Whether `amount` is within `budget`. The caller stops if it is not.
    pub(super) fn allows(&self, budget: &'static Budget, amount: usize) -> bool {
        if amount > budget.limit && !self.exhausted.borrow().contains(&budget) {
            self.exhausted.borrow_mut().push(budget);
        }
        amount <= budget.limit
    }

    /// As many of `items` as `budget` allows.
    pub(super) fn within<'a, T>(&self, budget: &'static Budget, items: &'a [T]) -> &'a [T] {
        if self.allows(budget, items.len()) { items } else { &items[..budget.limit] }
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.limit, self.unit)
    }
}

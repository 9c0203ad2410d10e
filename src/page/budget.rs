//! Limits on the work done for one page. Work is counted, not timed, so a page gets the same result on every machine.

use std::cell::Cell;

use crate::text::count;

const MAX_STEPS: usize = 50_000_000;
const MAX_OUTPUT_MIB: usize = 64;
/// The most nodes and attributes that a parsed HTML or XML page may have.
pub const MAX_TREE_SIZE: usize = 2_000_000;

/// A page exceeds one of the limits on extraction. The text says which, in one line.
#[derive(Clone, Debug)]
pub struct TooComplex(pub String);

impl TooComplex {
    pub(super) fn too_many_nodes() -> Self {
        Self(format!("the page has more than {} nodes and attributes", count(MAX_TREE_SIZE as u64)))
    }
}

/// The amount that is left, or `None` once it has been exceeded.
#[derive(Clone, Debug)]
pub struct Budget(Cell<Option<usize>>);

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Cell::new(Some(limit)))
    }

    /// Subtracts `amount`, and returns whether that much was left. After one failure, every call fails.
    pub fn spend(&self, amount: usize) -> bool {
        self.0.set(self.0.get().and_then(|left| left.checked_sub(amount)));
        !self.is_exceeded()
    }

    pub fn is_exceeded(&self) -> bool {
        self.0.get().is_none()
    }
}

/// The budgets that all queries on one page share.
#[derive(Clone, Debug)]
pub struct QueryBudget {
    /// A step is about one visit to one node.
    pub steps: Budget,
    /// Bytes of extracted values.
    pub output: Budget,
}

impl Default for QueryBudget {
    fn default() -> Self {
        Self { steps: Budget::new(MAX_STEPS), output: Budget::new(MAX_OUTPUT_MIB << 20) }
    }
}

impl QueryBudget {
    /// Gives back everything that was spent since `earlier` was cloned from this budget.
    pub fn restore(&self, earlier: &Self) {
        self.steps.0.set(earlier.steps.0.get());
        self.output.0.set(earlier.output.0.get());
    }

    pub fn check(&self) -> Result<(), TooComplex> {
        if self.output.is_exceeded() {
            Err(TooComplex(format!("the fields total more than {MAX_OUTPUT_MIB} MiB; select fewer or smaller parts")))
        } else if self.steps.is_exceeded() {
            Err(TooComplex("the selectors take too many steps on this page; simplify them".into()))
        } else {
            Ok(())
        }
    }
}

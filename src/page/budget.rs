//! Work is counted, not timed, so that a page gets the same verdict on every machine.

use std::cell::Cell;

/// Why a page is past a limit of extraction, in one line.
#[derive(Clone, Debug)]
pub struct TooComplex(pub String);

/// What is left to spend, or `None` once it is overdrawn.
#[derive(Debug)]
pub struct Budget(Cell<Option<usize>>);

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Cell::new(Some(limit)))
    }

    /// Whether `amount` could be afforded. After one refusal, nothing can.
    pub fn spend(&self, amount: usize) -> bool {
        self.0.set(self.0.get().and_then(|left| left.checked_sub(amount)));
        !self.is_overdrawn()
    }

    pub fn is_overdrawn(&self) -> bool {
        self.0.get().is_none()
    }
}

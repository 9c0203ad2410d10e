//! What to do about failed URLs. The closing summary and `scrape report` both take their advice from here, so that
//! they agree, and neither suggests a replay that cannot help.

mod limit;
mod problem;
mod remedy;
mod summary;

pub use self::limit::{MAX_BODY_SIZE, RaisedLimit, RaisedLimits};
pub use self::problem::Problem;
pub use self::remedy::{Action, Remedy};
pub use self::summary::{Failures, Replay};

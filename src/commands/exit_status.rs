//! Exit statuses. Those for signals are in `system`.

pub const SUCCESS: u8 = 0;
pub const URLS_FAILED: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const STOPPED: u8 = 3;
pub const STDOUT_CLOSED: u8 = 141;

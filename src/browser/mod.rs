//! Runs a page's scripts in the user's Chrome, Chromium or Edge.
//!
//! The browser has no network. It is given a page that has been fetched already, and each request that the page then
//! makes goes to a [`Network`], which the engine provides. `traffic`, `needs`, `endpoints`, `settling` and `feed`
//! hold the rules, and do no I/O. `page.js` is the part that runs in the page.

mod cookies;
mod endpoints;
mod feed;
mod loading;
mod messages;
mod needs;
mod page;
mod program;
mod protocol;
mod settling;
mod supervisor;
mod tab;
#[cfg(test)]
mod tests;
mod traffic;
mod visitor;

pub use self::messages::{Network, NoReply, PageReply, PageRequest, ResourceType};
pub use self::page::{Page, Rendered};
pub use self::program::BrowserProgram;
pub use self::supervisor::Browser;

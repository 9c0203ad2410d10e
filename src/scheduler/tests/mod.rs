//! The real scheduler, on virtual time, against modelled sites.

pub mod families;
mod interface;
mod limits;
pub mod scenarios;
pub mod simulation;
pub mod sites;
pub mod world;

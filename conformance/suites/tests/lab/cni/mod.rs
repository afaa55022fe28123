//! The plugin as a runtime sees it: each verb, its input and its results, and calls that overlap or
//! are killed.

mod bad_input;
mod capabilities;
mod causes;
mod chaining;
mod check;
mod cnitool;
pub mod concurrency;
mod configuration;
mod del;
mod gc;
mod kills;
mod leases_for_the_agent;
mod limits;
mod logs;
mod names;
pub mod outside_text;
mod policy;
mod policy_gaps;
pub mod preflight;
mod results;

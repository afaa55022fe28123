//! Drives the real binaries in the lab. One binary holds every topic, to save on linking.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod lab;

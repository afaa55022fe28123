//! The log of the agent, the controller and the policy engine.

use std::io;

use tracing::Level;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

/// Call it once.
pub fn start_log(level: Level) {
    // The HTTP libraries' debug lines could hold a token, so they stay off at any level.
    // kube would log each failed try as an error, where we report a lasting failure once.
    let levels = Targets::new()
        .with_default(Level::ERROR)
        .with_target("kube_client", LevelFilter::OFF)
        .with_target("azcni", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| azcni_io::text::LogLine(io::stderr()))
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(levels).init();
}

//! Seals a test that starts a cluster, and removes its cgroups afterwards.

use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::time::Duration;

use azcni_lab::{Lab, is_sealed, sealed_within};
use nix::unistd::geteuid;

use crate::cgroups;

const TEST_DEADLINE: Duration = Duration::from_secs(900);

/// Like [`azcni_lab::sealed`], for a test that starts a [`Cluster`](crate::Cluster). Such tests take turns.
pub fn sealed(body: impl FnOnce(&Lab)) {
    if is_sealed() {
        return sealed_within(TEST_DEADLINE, body);
    }
    assert!(geteuid().is_root(), "the cluster suite needs root");
    // Namespaces end with the seal. Cgroups do not, so they are kept from outside it.
    let cgroups = cgroups::Reservation::take();
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| sealed_within(TEST_DEADLINE, body)));
    cgroups.release();
    outcome.unwrap_or_else(|failure| panic::resume_unwind(failure));
}

/// Like [`azcni_lab::sealed_main`], for a program that starts a cluster. It must run as root.
pub fn sealed_main(work: impl FnOnce(&Lab)) -> ExitCode {
    let cgroups = (!is_sealed()).then(cgroups::Reservation::take);
    let outcome = azcni_lab::sealed_main(work);
    cgroups.into_iter().for_each(cgroups::Reservation::release);
    outcome
}

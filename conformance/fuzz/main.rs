//! libFuzzer around the check that `FUZZ_TARGET` names. One binary for all saves a link for each.

#![no_main]

mod mutate;

use std::{env, sync::LazyLock};

static CHECK: LazyLock<azcni_fuzz_checks::Check> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a folder of seeds/");
    azcni_fuzz_checks::named(&name).expect("no check has that name")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let changed = mutate::json(&data[..size], &mut fastrand::Rng::with_seed(seed.into()));
    match changed.filter(|changed| changed.len() <= max_size) {
        Some(changed) => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
});

//! The small stored formats: the journal, the copy of the settings, the installer's record of a
//! failure, and the offset with which a lock's holder signs.

use std::{fs, time::Duration};

use azcni_hostfs::installer_status::Failure;
use azcni_ledger::{Holder, JournalFile, Ledger, SettingsCopy};

const NOW: u64 = 1_800_000_000;

pub fn check(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let file = JournalFile::new(folder.path());
    fs::write(file.path(), input).unwrap();
    if let Ok(mut journal) = file.read() {
        let released = journal.released(NOW);
        assert!(journal.releasing.keys().all(|address| released.contains(address)));
        journal.expire(NOW);
        assert_eq!(journal.released(NOW), released, "expiry let an address back into the pool");
    }

    fs::rename(file.path(), folder.path().join("settings.json")).unwrap();
    restores_the_same_twice(&SettingsCopy { dir: folder.path().into() });

    if let Ok(failure) = serde_json::from_slice::<Failure>(input) {
        crate::survives_a_rewrite(failure);
    }
    if let Some(&offset) = input.first_chunk() {
        assert!(Holder::at(i64::from_le_bytes(offset)).held_for < Duration::from_secs(1 << 16));
    }
}

fn restores_the_same_twice(copy: &SettingsCopy) {
    let restored = |boot: &str| {
        let mut ledger = Ledger::new(boot.into());
        copy.restore(&mut ledger);
        ledger
    };
    let first = restored("b");
    copy.update(&first);
    let (second, rebooted) = (restored("b"), restored(&"never in the input".repeat(2)));
    assert!(first.networks.keys().eq(second.networks.keys()));
    assert_eq!((&first.uplinks, &first.excluded), (&second.uplinks, &second.excluded));
    // Only `ipam.exclude` outlasts a boot.
    assert!(
        rebooted.networks.is_empty() && rebooted.excluded.prefixes().eq(first.excluded.prefixes())
    );
}

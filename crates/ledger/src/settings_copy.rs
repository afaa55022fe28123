//! A second copy of the part of the ledger that the kernel cannot give back. Without it, tables that
//! are made again after a lost ledger would lack the metadata guard.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use azcni_ipam::Mac;
use serde::{Deserialize, Serialize};

use crate::{
    Excluded, Ledger, NetworkSettings,
    document::{FORMAT, MAX_BYTES},
};

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<Networks> {
    version: u64,
    /// Only `excluded` means anything after a reboot, so the copy is never synced.
    boot_id: String,
    networks: Networks,
    /// Open connections are marked with their NIC's place in this order.
    uplinks: Vec<Mac>,
    #[serde(default, skip_serializing_if = "Excluded::is_empty")]
    excluded: Excluded,
}

#[derive(Clone, Debug)]
pub struct SettingsCopy {
    pub dir: PathBuf,
}

impl SettingsCopy {
    fn path(&self) -> PathBuf {
        self.dir.join("settings.json")
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        azcni_io::read_file(self.path(), MAX_BYTES)
    }

    /// Call with the ledger's lock held. A full or read-only disk must not stop pods, so this cannot fail.
    pub fn update(&self, ledger: &Ledger) {
        if ledger.networks.is_empty() {
            return;
        }
        let write = || {
            let bytes = serde_json::to_vec(&Document {
                version: FORMAT,
                boot_id: ledger.boot_id.clone(),
                networks: &ledger.networks,
                uplinks: ledger.uplinks.clone(),
                excluded: ledger.excluded.clone(),
            })?;
            if self.read().is_ok_and(|kept| kept == bytes) {
                return Ok(());
            }
            let staged = self.path().with_added_extension("new");
            fs::create_dir_all(&self.dir)?;
            fs::write(&staged, bytes).and_then(|()| fs::rename(&staged, self.path()))
        };
        if write().is_err() {
            // Older settings could have the guard off.
            self.remove();
        }
    }

    pub fn restore(&self, ledger: &mut Ledger) {
        let bytes = self.read().unwrap_or_default();
        let copy = serde_json::from_slice::<Document<BTreeMap<_, NetworkSettings>>>(&bytes);
        let Some(copy) = copy.ok().filter(|copy| copy.version == FORMAT) else { return };
        ledger.excluded = copy.excluded;
        if copy.boot_id == ledger.boot_id {
            (ledger.networks, ledger.uplinks) = (copy.networks, copy.uplinks);
        } else {
            ledger.excluded.carry_over_reboot();
        }
    }

    pub fn remove(&self) {
        for path in [self.path(), self.path().with_added_extension("new")] {
            let _ = fs::remove_file(path);
        }
    }
}

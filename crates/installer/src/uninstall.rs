//! Removes what was installed, restores what it displaced, and touches nothing else.

use std::path::Path;

use crate::{
    Error,
    binaries::{Claim, NAMES, is_ours, original_of},
    cloud_init,
    conflist::FILE,
    flags::Places,
    folder,
};

/// The conflist goes first, so that the runtime never calls a binary that is gone. Whichever
/// conflist ours had outranked is untouched, and is in use again from then on.
pub fn run(places: &Places) -> Result<(), Error> {
    let _lock = places.bin_dir.exists().then(|| folder::lock(&places.bin_dir)).transpose()?;
    let (conflist, drop_in) = (places.conf_dir.join(FILE), cloud_init::drop_in(&places.host_root));
    remove(&conflist)?;
    remove(&conflist.with_added_extension("damaged"))?;
    for (name, claim) in NAMES {
        let (path, original) = (places.bin_dir.join(name), original_of(&places.bin_dir.join(name)));
        let ours = claim == Claim::Own
            || (path.is_file() && is_ours(&path).map_err(Error::io("read", &path))?);
        let has_original = claim == Claim::V1 && original.symlink_metadata().is_ok();
        if has_original && (ours || path.symlink_metadata().is_err()) {
            folder::rename(&original, &path)?;
            tracing::info!("restored {}", path.display());
        } else if ours {
            remove(&path)?;
        } else if has_original {
            // Its owner has installed it again since.
            remove(&original)?;
        }
    }
    remove(&drop_in)?;
    [&*places.bin_dir, &places.conf_dir].into_iter().chain(drop_in.parent()).for_each(folder::tidy);
    Ok(())
}

fn remove(path: &Path) -> Result<(), Error> {
    if folder::remove(path).map_err(Error::io("remove", path))? {
        tracing::info!("removed {}", path.display());
    }
    Ok(())
}

use std::{
    fs::{self, File},
    io,
    ops::Deref,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
    thread,
};

use nix::{
    errno::Errno,
    libc,
    sched::{CloneFlags, setns},
};
use rtnetlink::sys::protocols::NETLINK_ROUTE;

use crate::{
    Error, Namespace,
    channel::{Channel, connect},
    is,
};

/// A pod's network namespace, kept alive for as long as this value.
pub struct Sandbox {
    pub(crate) file: File,
    namespace: Namespace,
}

impl Namespace {
    /// Opens the namespace at `path`, which must not be this process's own.
    pub fn sandbox(&self, path: &Path) -> Result<Sandbox, Error> {
        let refuse = |cause: String| Error::Sandbox { path: path.into(), cause };
        // Without the flag, opening a pipe would wait for a writer.
        let file =
            File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
        let file = file.map_err(|error| refuse(format!("cannot be opened: {error}")))?;
        let entering = || format!("enter the network namespace {}", path.display());
        if is_own(&file).map_err(Error::during(entering))? {
            return Err(refuse("is the host's own network namespace".into()));
        }
        // On a thread that then ends, so that nothing has to switch back.
        let runtime = self.route.runtime.handle();
        let entered = thread::scope(|scope| {
            let visitor = thread::Builder::new().spawn_scoped(scope, || {
                setns(&file, CloneFlags::CLONE_NEWNET)?;
                connect(runtime, NETLINK_ROUTE)
            })?;
            visitor.join().unwrap_or_else(|_| Err(io::Error::other("its thread failed")))
        });
        match entered {
            Ok(handle) => Ok(Sandbox {
                file,
                namespace: Self::over(Channel { runtime: self.route.runtime.clone(), handle }),
            }),
            Err(error) if is(&error, Errno::EINVAL) => {
                Err(refuse("is not a network namespace".into()))
            }
            Err(error) => Err(Error::during(entering)(error)),
        }
    }
}

fn is_own(file: &File) -> io::Result<bool> {
    let (theirs, ours) = (file.metadata()?, fs::metadata("/proc/thread-self/ns/net")?);
    Ok((theirs.dev(), theirs.ino()) == (ours.dev(), ours.ino()))
}

impl Deref for Sandbox {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

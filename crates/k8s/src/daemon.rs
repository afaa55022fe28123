//! The runtime and the signals of the agent, the controller and the policy engine.

use std::io;

use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
};

/// Runs `work` on this thread. It does not wait for what that leaves running, because a look-up of
/// a name may hang on its thread.
pub fn block_on<E: From<io::Error>>(work: impl Future<Output = Result<(), E>>) -> Result<(), E> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Ends at the first SIGTERM or SIGINT after this call, even one that came before it was awaited.
/// Call it inside the runtime.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

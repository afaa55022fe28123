//! Lets a caller that shares ARM's limits among many VMs decide when each call may go.

use std::{
    pin::{Pin, pin},
    sync::{Arc, Mutex},
    time::Duration,
};

use azcni_io::lock;
use azcni_scaler::{Call, Fault};
use tokio::time::{Instant, timeout};

/// Ends when the call may go.
pub type Ticket<'a> = Pin<Box<dyn Future<Output = Result<(), Fault>> + Send + 'a>>;

pub trait Gate: Send + Sync {
    /// Every call to ARM waits for this first.
    fn ticket(&self, call: Call) -> Ticket<'_>;

    /// ARM has throttled a call, and perhaps asked for a wait.
    fn on_throttled(&self, call: Call, wait: Option<Duration>);
}

/// A client's gate, if it has one, and how long its calls have waited there.
#[derive(Default)]
pub struct Admission {
    gate: Option<Arc<dyn Gate>>,
    waits: Mutex<Waits>,
}

#[derive(Default)]
struct Waits {
    ended: Duration,
    /// How many calls are waiting, and since when there has been one.
    open: Option<(usize, Instant)>,
}

/// Counts a wait until it is dropped, which may be before the ticket comes.
struct Waiting<'a>(&'a Mutex<Waits>);

impl Admission {
    pub fn new(gate: Arc<dyn Gate>) -> Self {
        Self { gate: Some(gate), waits: Mutex::default() }
    }

    pub async fn wait(&self, call: Call) -> Result<(), Fault> {
        let Some(gate) = &self.gate else { return Ok(()) };
        lock(&self.waits).open.get_or_insert((0, Instant::now())).0 += 1;
        let _waiting = Waiting(&self.waits);
        gate.ticket(call).await
    }

    pub fn on_throttled(&self, call: Call, wait: Option<Duration>) {
        if let Some(gate) = &self.gate {
            gate.on_throttled(call, wait);
        }
    }

    /// `None` if the work passes the limit. The clock stops while a call waits at the gate: to give
    /// up then would only send the request to the back of the queue.
    pub async fn timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (start, waited_before, mut work) = (Instant::now(), self.waited(), pin!(work));
        loop {
            // The order of these two leaves a wait that goes on out of the time that was used.
            let elapsed = start.elapsed();
            let used = elapsed.saturating_sub(self.waited().saturating_sub(waited_before));
            let left = limit.checked_sub(used).filter(|left| !left.is_zero())?;
            if let Ok(outcome) = timeout(left, &mut work).await {
                return Some(outcome);
            }
        }
    }

    fn waited(&self) -> Duration {
        let waits = lock(&self.waits);
        waits.ended + waits.open.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut waits = lock(self.0);
        match waits.open.take() {
            Some((count @ 2.., since)) => waits.open = Some((count - 1, since)),
            Some((_, since)) => waits.ended += since.elapsed(),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::sleep;

    use super::*;

    const LIMIT: Duration = Duration::from_millis(20);

    struct Closed;

    impl Gate for Closed {
        fn ticket(&self, _: Call) -> Ticket<'_> {
            Box::pin(pending())
        }

        fn on_throttled(&self, _: Call, _: Option<Duration>) {}
    }

    #[tokio::test]
    async fn a_timeout_runs_only_while_no_call_waits_at_the_gate() {
        let admission = Admission::new(Arc::new(Closed));
        tokio::select! {
            biased;
            _ = admission.wait(Call::Read) => panic!("the gate is closed"),
            _ = admission.timeout(LIMIT, pending::<()>()) => panic!("the wait was counted"),
            () = sleep(LIMIT * 4) => {}
        }
        assert_eq!(admission.timeout(LIMIT, pending::<()>()).await, None);
    }
}

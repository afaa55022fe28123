//! Runs the [`Queue`] on the clock: a call sleeps here until its ticket comes up.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use azcni_azure::Gate;
use azcni_io::lock;
use azcni_ipam::BootTime;
use azcni_scaler::{Call, Fault, Priority, Queue, Ticket, Turn};
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout},
};

/// It keeps an idle queue's deadline within what a timer can hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub struct Dispatcher {
    state: Mutex<State>,
    changed: Notify,
    started: Instant,
}

#[derive(Default)]
struct State {
    queue: Queue,
    sleepers: HashMap<Ticket, oneshot::Sender<()>>,
}

/// One node, or one purpose of the controller's own, as the queue knows it.
pub struct Caller {
    dispatcher: Arc<Dispatcher>,
    pub name: String,
    priority: Mutex<Priority>,
}

/// Takes a call out of the queue if its future is dropped.
struct Queued<'a>(&'a Dispatcher, Ticket);

impl Dispatcher {
    /// Its task runs for as long as the runtime does.
    pub fn start() -> Arc<Self> {
        let (state, changed) = Default::default();
        let dispatcher = Arc::new(Self { state, changed, started: Instant::now() });
        tokio::spawn(dispatcher.clone().run());
        dispatcher
    }

    pub fn depth(&self, priority: Priority) -> usize {
        lock(&self.state).queue.depth(priority)
    }

    async fn run(self: Arc<Self>) {
        loop {
            let pause = self.wake_due_calls().since(self.now());
            let _ = timeout(pause.min(LONGEST_SLEEP), self.changed.notified()).await;
        }
    }

    /// Returns when the next is due.
    fn wake_due_calls(&self) -> BootTime {
        let mut state = lock(&self.state);
        loop {
            match state.queue.pop(self.now()) {
                Turn::Go(ticket) => state.sleepers.remove(&ticket).map(|it| it.send(())),
                Turn::Wait(until) => return until,
            };
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State, BootTime) -> T) -> T {
        let outcome = change(&mut lock(&self.state), self.now());
        self.changed.notify_one();
        outcome
    }

    fn now(&self) -> BootTime {
        BootTime::default() + self.started.elapsed()
    }
}

impl Caller {
    pub fn new(dispatcher: &Arc<Dispatcher>, name: String, priority: Priority) -> Arc<Self> {
        Arc::new(Self { dispatcher: dispatcher.clone(), name, priority: Mutex::new(priority) })
    }

    fn priority(&self) -> Priority {
        *lock(&self.priority)
    }

    /// For the calls from now on.
    pub fn set_priority(&self, priority: Priority) {
        *lock(&self.priority) = priority;
    }

    /// For the calls that are waiting too. It never lowers one.
    pub fn raise(&self, priority: Priority) {
        if priority < self.priority() {
            self.set_priority(priority);
            self.dispatcher.change(|state, _| state.queue.raise(&self.name, priority));
        }
    }
}

impl Gate for Caller {
    fn ticket(&self, call: Call) -> azcni_azure::Ticket<'_> {
        Box::pin(async move {
            let (wake, woken) = oneshot::channel();
            let ticket = self.dispatcher.change(|state, now| {
                let ticket = state.queue.push(&self.name, self.priority(), call, now);
                ticket.inspect(|&ticket| drop(state.sleepers.insert(ticket, wake)))
            });
            let ticket = ticket.map_err(|full| Fault::unavailable(full.to_string()))?;
            let _queued = Queued(&self.dispatcher, ticket);
            woken.await.map_err(|_| Fault::unavailable("the controller is stopping"))
        })
    }

    fn on_throttled(&self, call: Call, wait: Option<Duration>) {
        self.dispatcher.change(|state, now| state.queue.on_throttled(&self.name, call, wait, now));
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        if state.sleepers.remove(&self.1).is_some() {
            state.queue.cancel(self.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_throttled_node_waits_alone_and_leaves_the_queue_when_it_gives_up() {
        let dispatcher = Dispatcher::start();
        let [slow, other] =
            ["slow", "other"].map(|name| Caller::new(&dispatcher, name.into(), Priority::TopUp));
        slow.on_throttled(Call::Read, Some(Duration::from_secs(3600)));
        let mut waiting = slow.ticket(Call::Read);
        assert!((&mut waiting).now_or_never().is_none());

        other.ticket(Call::Read).await.unwrap();
        slow.raise(Priority::Empty);

        assert!((&mut waiting).now_or_never().is_none());
        assert_eq!(dispatcher.depth(Priority::Empty), 1);
        drop(waiting);
        assert_eq!(dispatcher.depth(Priority::Empty), 0);
    }

    #[tokio::test]
    async fn a_call_goes_by_itself_once_the_pause_is_over() {
        let caller = Caller::new(&Dispatcher::start(), "node".into(), Priority::TopUp);
        let (start, pause) = (Instant::now(), Duration::from_millis(50));
        caller.on_throttled(Call::Read, Some(pause));
        caller.ticket(Call::Read).await.unwrap();
        assert!(start.elapsed() >= pause / 2);
    }
}

//! A stand-in for the API server, which lists and watches over plain HTTP on the node's loopback.
//!
//! A real one would take minutes to fill with 50,000 pods, and then share the cores with what is timed.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use azcni_lab::{Host, Node};
use serde_json::{Value, json};

use super::objects::{Cluster, Resource};

pub const KUBECONFIG: &str = "/run/bench/kubeconfig";

#[derive(Clone, Default)]
pub struct Api(Arc<Mutex<State>>);

/// A list has version 1, and each event the next.
#[derive(Default)]
struct State {
    events: Vec<(Resource, String)>,
    watches: Vec<(Resource, TcpStream)>,
}

impl Api {
    pub fn start(node: &Node, cluster: Cluster) -> Self {
        let listener = node.enter(|| TcpListener::bind("127.0.0.1:0")).expect("a port");
        let server = format!("http://{}", listener.local_addr().expect("it is bound"));
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "clusters": [{"name": "bench", "cluster": {"server": server}}],
            "users": [{"name": "bench", "user": {}}],
        });
        node.write(KUBECONFIG, config.to_string());
        let api = Self::default();
        let this = api.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let this = this.clone();
                thread::spawn(move || this.serve(stream, cluster));
            }
        });
        api
    }

    /// Tells the watches of an object that is new or has changed.
    pub fn publish(&self, resource: Resource, mut object: Value) {
        let mut state = self.0.lock().unwrap();
        object["metadata"]["resourceVersion"] = (state.events.len() + 2).to_string().into();
        let line = format!("{{\"type\":\"MODIFIED\",\"object\":{object}}}\n");
        state
            .watches
            .retain_mut(|(of, to)| *of != resource || to.write_all(line.as_bytes()).is_ok());
        state.events.push((resource, line));
    }

    fn serve(&self, mut stream: TcpStream, cluster: Cluster) -> io::Result<()> {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let target = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let number =
            |key| query.split('&').find_map(|it| it.strip_prefix(key)?.parse::<usize>().ok());
        let resource = match path.rsplit('/').next() {
            Some("pods") => Resource::Pods,
            Some("namespaces") => Resource::Namespaces,
            Some("networkpolicies") => Resource::Policies,
            _ => return stream.write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n"),
        };
        stream.set_nodelay(true)?;
        stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
        let Some(seconds) = number("timeoutSeconds=").filter(|_| query.contains("watch=true"))
        else {
            return list(&stream, cluster.list(resource));
        };
        let mut state = self.0.lock().unwrap();
        let missed = state.events.iter().skip(number("resourceVersion=").unwrap_or(1) - 1);
        for (_, line) in missed.filter(|(of, _)| *of == resource) {
            stream.write_all(line.as_bytes())?;
        }
        state.watches.push((resource, stream.try_clone()?));
        drop(state);
        thread::sleep(Duration::from_secs(seconds as u64));
        stream.shutdown(Shutdown::Both)
    }
}

fn list(stream: &TcpStream, items: impl Iterator<Item = String>) -> io::Result<()> {
    let mut to = BufWriter::with_capacity(64 << 10, stream);
    write!(to, r#"{{"metadata":{{"resourceVersion":"1"}},"items":["#)?;
    for (nth, item) in items.enumerate() {
        write!(to, "{}{item}", if nth == 0 { "" } else { "," })?;
    }
    write!(to, "]}}")?;
    to.flush()
}

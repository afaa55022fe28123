//! The cluster as a test drives it: its workers, kubectl, and waiting for a condition.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{slice, thread};

use azcni_lab::{Host, Lab};
use serde_json::Value;

use crate::api_server::paths;
use crate::machine::Machine;
use crate::worker::{NodeOptions, ProxyMode, Worker};
use crate::{control_plane, image, pki, share};

const TIMEOUT: Duration = Duration::from_secs(120);

/// A control plane and its workers. If the test fails, it prints their state and their logs.
pub struct Cluster {
    pub control_plane: Machine,
    pub workers: Vec<Worker>,
    began: Instant,
}

impl Cluster {
    /// Returns once every worker has registered. With no network plugin, they are NotReady.
    pub fn start(lab: &Lab, workers: &[NodeOptions]) -> Self {
        let began = Instant::now();
        share::create();
        let control_plane = control_plane::boot(lab);
        let mut cluster = Self { control_plane, workers: Vec::new(), began };
        image::build_pause();
        cluster.wait_for("the API server is ready", "get --raw=/readyz");
        control_plane::start_controllers(&cluster.control_plane);
        cluster.join(lab, workers);
        cluster.wait_for("pods may be created", "get serviceaccount default");
        cluster
    }

    /// Boots more VMs, and returns once they have registered and their kube-proxy is at work.
    pub fn join(&mut self, lab: &Lab, workers: &[NodeOptions]) {
        let first = self.workers.len();
        let api = self.control_plane.node.address();
        self.workers.extend(workers.iter().map(|options| Worker::boot(lab, options)));
        for worker in &self.workers[first..] {
            worker.wait_for_containerd(self);
            worker.set_up_kubelet(api);
            worker.run_kubelet();
        }
        for worker in &self.workers[first..] {
            self.wait_for("the node registers", &format!("get node {}", worker.name()));
            worker.start_proxy(ProxyMode::Iptables);
        }
        self.wait_for_proxies(&self.workers[first..], ProxyMode::Iptables);
    }

    /// Boots one more VM, and leaves it to the caller to start its kubelet and its kube-proxy.
    pub fn boot(&mut self, lab: &Lab, options: &NodeOptions) {
        let worker = Worker::boot(lab, options);
        worker.wait_for_containerd(self);
        worker.set_up_kubelet(self.control_plane.node.address());
        self.workers.push(worker);
    }

    /// Switches a worker off, and deletes its Node and its pods in the namespace `default`.
    pub fn remove(&self, worker: &Worker) {
        worker.machine.lose_power();
        let (name, pods) = (worker.name(), paths::PODS);
        self.kubectl(&format!("delete node {name}"));
        self.kubectl(&format!(
            "delete --raw={pods}?gracePeriodSeconds=0&fieldSelector=spec.nodeName%3D{name}"
        ));
    }

    /// Restarts each kube-proxy that is not in `mode`, with no rule left of the mode before.
    pub fn set_proxy_mode(&self, mode: ProxyMode) {
        for worker in self.workers.iter().filter(|worker| !worker.proxies_in(mode)) {
            worker.stop_proxy();
            worker.start_proxy(mode);
        }
        self.wait_for_proxies(&self.workers, mode);
    }

    /// Restarts one worker's kube-proxy in iptables mode, with another `clusterCIDR`.
    pub fn set_cluster_cidr(&self, worker: &Worker, pods: &str) {
        worker.stop_proxy();
        worker.start_proxy_for(ProxyMode::Iptables, pods);
        self.wait_for_proxies(slice::from_ref(worker), ProxyMode::Iptables);
    }

    /// The administrator's, as the control plane's machine sees it.
    pub fn kubeconfig(&self) -> String {
        pki::kubeconfig(pki::ADMIN)
    }

    fn wait_for_proxies(&self, workers: &[Worker], mode: ProxyMode) {
        self.until("kube-proxy has written its rules", || {
            workers.iter().all(|worker| worker.proxies_in(mode))
        });
    }

    /// Kills the API server, and starts it again once `work` is done.
    pub fn without_api_server(&self, work: impl FnOnce()) {
        self.control_plane.stop_daemon("kube-apiserver");
        work();
        control_plane::start_api_server(&self.control_plane);
        self.wait_for("the API server is back", "get --raw=/readyz");
    }

    /// Imports an image archive on every worker.
    pub fn load_image(&self, archive: &Path) {
        let archive = share::copy_in(archive);
        self.workers.iter().for_each(|worker| worker.import(&archive));
    }

    /// Runs kubectl as the administrator. It must succeed. Arguments are split at white space.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.control_plane.run(&format!("kubectl {arguments}"))
    }

    /// What `kubectl get` prints for these arguments.
    #[track_caller]
    pub fn get(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get --output=json {arguments}"))).unwrap()
    }

    /// Applies a manifest that holds none of the product. For that, see [`Self::apply_shipped`].
    #[track_caller]
    pub fn apply(&self, manifest: impl ToString) {
        self.control_plane.feed("kubectl apply --filename=-", &manifest.to_string());
    }

    /// A worker's `Ready` condition.
    pub fn readiness(&self, worker: &Worker) -> Value {
        self.condition(worker, "Ready")
    }

    /// A worker's condition of this type; `null` when it has none.
    pub fn condition(&self, worker: &Worker, kind: &str) -> Value {
        let node = self.get(&format!("node {}", worker.name()));
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
    }

    /// Returns once `condition` holds. Fails the test if it never does, or if a daemon exits.
    #[track_caller]
    pub fn until(&self, what: &str, condition: impl FnMut() -> bool) {
        self.until_within(TIMEOUT, what, condition);
    }

    /// Like [`Self::until`], for what may take minutes.
    #[track_caller]
    pub fn until_within(&self, timeout: Duration, what: &str, mut condition: impl FnMut() -> bool) {
        let deadline = Instant::now() + timeout;
        while !condition() {
            let exited: Vec<_> = self.machines().flat_map(Machine::exited_daemons).collect();
            assert!(exited.is_empty(), "{exited:?} exited before {what}");
            assert!(Instant::now() < deadline, "waited in vain until {what}");
            thread::sleep(Duration::from_millis(250));
        }
    }

    /// Waits until kubectl succeeds with these arguments.
    #[track_caller]
    pub fn wait_for(&self, what: &str, arguments: &str) {
        let line = format!("kubectl --request-timeout=20s {arguments}");
        self.until(what, || self.control_plane.try_run(&line, "").status.success());
    }

    /// Names the part of the test that follows, so that a failure shows how far it came.
    pub fn step(&self, name: &str) {
        eprintln!("[{:5.1} s] {name}", self.began.elapsed().as_secs_f32());
    }

    fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.workers.iter().map(|worker| &worker.machine).chain([&self.control_plane])
    }

    fn print_state(&self) {
        let show = |arguments: &str| {
            let line = format!("kubectl --request-timeout=10s {arguments}");
            let output = self.control_plane.try_run(&line, "");
            let printed = [output.stdout, output.stderr].concat();
            let text = String::from_utf8_lossy(&printed).into_owned();
            print_tail(&format!("kubectl {arguments}"), &text, 40);
            text
        };
        show("get nodes,pods,services,endpointslices --all-namespaces --output=wide");
        show("get events --all-namespaces --sort-by=.lastTimestamp");
        let pods = show("get pods --namespace=kube-system --output=name");
        for pod in pods.lines().filter(|line| line.starts_with("pod/")) {
            show(&format!("logs --namespace=kube-system --all-containers {pod}"));
        }
        for machine in self.machines() {
            for (name, log) in machine.logs() {
                print_tail(&format!("{name} on {}", machine.name), &log, 15);
            }
        }
    }
}

impl Worker {
    /// Cuts the power, runs `while_off`, and boots again. See [`Machine::lose_power`].
    pub fn restart(&self, cluster: &Cluster, while_off: impl FnOnce()) {
        self.machine.lose_power();
        while_off();
        self.start_containerd();
        self.wait_for_containerd(cluster);
        self.run_kubelet();
        self.start_proxy(ProxyMode::Iptables);
    }

    fn wait_for_containerd(&self, cluster: &Cluster) {
        cluster.until("containerd answers", || {
            self.machine.try_run("ctr version", "").status.success()
        });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_state();
        } else {
            self.step("done");
        }
    }
}

fn print_tail(title: &str, text: &str, count: usize) {
    eprintln!("----- {title}");
    for line in text.lines().skip(text.lines().count().saturating_sub(count)) {
        eprintln!("{line:.600}");
    }
}

//! A real Kubernetes cluster on the lab's fabric: etcd, the control plane, and workers with
//! containerd, kubelet and kube-proxy. It needs root.
//!
//! Each [`Machine`] is a node of the lab with a root file system, processes and cgroups of its own.
//! The cgroups are all that it makes outside the seal, and they are removed when the test ends.
//!
//! Start at [`Cluster`]. `machine` and `root` show how a VM is made out of namespaces.
//! A test that needs no kubelet takes the far cheaper [`ApiServer`].
//!
//! ```ignore
//! sealed(|lab| {
//!     let cluster = Cluster::start(lab, &[NodeOptions::default(); 2]);
//!     cluster.load_image(&shipped_image());
//!     cluster.apply_shipped("azcni-installer.yaml", &[]);
//!     let pod = cluster.start_pod("web", &cluster.workers[0]);
//!     assert!(cluster.workers[1].machine.pings(pod.address));
//! });
//! ```

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod api_server;
mod cgroups;
mod cluster;
mod control_plane;
mod distribution;
mod image;
mod machine;
mod mount;
mod pki;
mod pod;
mod podman;
mod power;
mod root;
mod seal;
mod share;
mod shipped;
mod watch;
mod worker;

pub use api_server::{ApiClient, ApiServer, ApiWrite, Refusal, Workload, paths};
pub use cluster::Cluster;
pub use distribution::Distribution;
pub use image::PAUSE_IMAGE;
pub use machine::Machine;
pub use pod::ClusterPod;
pub use podman::Podman;
pub use seal::{sealed, sealed_main};
pub use shipped::{CHART, DISTRIBUTION_VALUES, next_image, shipped_image};
pub use watch::Watch;
pub use worker::{Containerd, NodeOptions, ProxyMode, Worker};

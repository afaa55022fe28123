//! What is shipped around the binaries: the chart, the manifests, the unit and the image.

mod agent;
mod controller;
mod dependency;
mod image;
mod manifests;
mod names;
mod no_identity;
mod notes;
mod policy;
mod uninstall;
mod values;

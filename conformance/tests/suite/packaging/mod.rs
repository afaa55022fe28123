//! What is shipped around the binaries: the chart, the flat manifest, the image and its publishing.

pub mod chart;
mod image;
mod manifests;
mod tools;
mod values;

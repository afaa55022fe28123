//! Prints the figures as they come, and at the end each target as met or missed.

use crate::candidate::Kind;
use crate::chart::Panel;

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
    Under(f64),
}

impl Bound {
    fn judge(self, value: f64) -> String {
        let (sign, limit, met) = match self {
            Self::AtMost(limit) => ("<=", limit, value <= limit),
            Self::AtLeast(limit) => (">=", limit, value >= limit),
            Self::Under(limit) => ("<", limit, value < limit),
        };
        format!("{sign:>2} {limit:>6.3} {:<6}", if met { "met" } else { "MISSED" })
    }
}

struct Target {
    what: String,
    value: f64,
    must: Option<Bound>,
    aim: Option<Bound>,
}

#[derive(Default)]
pub struct Report {
    targets: Vec<Target>,
    pub panels: Vec<Panel>,
}

impl Report {
    pub fn must(&mut self, what: &str, value: f64, must: Bound) {
        self.targets.push(Target { what: what.to_owned(), value, must: Some(must), aim: None });
    }

    pub fn aim(&mut self, what: &str, value: f64, aim: Bound) {
        self.targets.push(Target { what: what.to_owned(), value, must: None, aim: Some(aim) });
    }

    /// A ratio that has no target.
    pub fn note(&mut self, what: &str, value: f64) {
        self.targets.push(Target { what: what.to_owned(), value, must: None, aim: None });
    }

    /// A share of `ptp`'s figure, which has both an upper bound and an aim.
    pub fn share(&mut self, what: &str, value: f64, must: f64, aim: f64) {
        let (must, aim) = (Some(Bound::AtMost(must)), Some(Bound::AtMost(aim)));
        self.targets.push(Target { what: format!("{what}, of ptp's"), value, must, aim });
    }

    /// Adds a panel to the chart.
    pub fn plot(&mut self, title: &str, unit: &'static str, kinds: &[Kind], values: &[f64]) {
        let bars = kinds.iter().copied().zip(values.iter().copied()).collect();
        self.panels.push(Panel { title: title.to_owned(), unit, bars });
    }

    pub fn print_targets(&self, judged: bool) {
        println!("\n{:<62}{:>8}   {:<19}aim", "Targets", "measured", "must");
        for Target { what, value, must, aim } in &self.targets {
            let verdicts = [must, aim].map(|bound| {
                let verdict = bound.filter(|_| judged).map(|bound| bound.judge(*value));
                format!("{:<16}", verdict.unwrap_or_default())
            });
            println!(
                "{}",
                format!("  {what:<60}{value:>8.3}   {}", verdicts.join("   ")).trim_end()
            );
        }
    }
}

pub fn heading(title: &str, columns: &[impl AsRef<str>]) {
    let columns: String = columns.iter().map(|name| format!("{:>14}", name.as_ref())).collect();
    println!("\n{title:<36}{columns}");
}

pub fn row(name: &str, values: &[f64]) {
    let values: String = values.iter().map(|value| format!("{value:>14.2}")).collect();
    println!("  {name:<34}{values}");
}

//! Draws the figures as an SVG of small bar charts, each with a scale of its own from zero.

use crate::candidate::Kind;

const COLUMN: usize = 420;
const ROW: usize = 146;
const MARGIN: usize = 24;
const HEAD: usize = 96;
const LABEL: usize = 92;
const LONGEST_BAR: f64 = 230.0;

pub struct Panel {
    pub title: String,
    pub unit: &'static str,
    pub bars: Vec<(Kind, f64)>,
}

pub fn draw(panels: &[Panel], hardware: &str) -> String {
    let (width, height) = (2 * COLUMN + MARGIN, HEAD + panels.len().div_ceil(2) * ROW);
    let hardware = hardware.replace('&', "&amp;").replace('<', "&lt;");
    let place = |(n, it)| panel(it, MARGIN + n % 2 * COLUMN, HEAD + n / 2 * ROW);
    let panels: String = panels.iter().enumerate().map(place).collect();
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="{width}" height="{height}" fill="#ffffff"/>
<text x="{MARGIN}" y="32" font-size="18" font-weight="bold">What a pod's network costs (shorter is better)</text>
<text x="{MARGIN}" y="54" fill="#59636e">ptp and bridge run with host-local; chained adds portmap and bandwidth. The floor sends only the netlink messages.</text>
<text x="{MARGIN}" y="72" fill="#59636e">{hardware}</text>
{panels}</svg>
"##
    )
}

fn panel(Panel { title, unit, bars }: &Panel, x: usize, y: usize) -> String {
    let longest = bars.iter().map(|&(_, value)| value).fold(f64::MIN_POSITIVE, f64::max);
    let bar = |(n, &(kind, value)): (usize, &(Kind, f64))| {
        let (left, top, length) = (x + LABEL, y + 26 + 24 * n, LONGEST_BAR * value / longest);
        let (name, colour, line) = (kind.name(), colour(kind), top + 14);
        let (after, digits) = (left as f64 + length + 6.0, usize::from(value < 100.0));
        format!(
            r#"<text x="{x}" y="{line}">{name}</text>
<rect x="{left}" y="{top}" width="{length:.1}" height="18" fill="{colour}"/>
<text x="{after:.1}" y="{line}">{value:.digits$} {unit}</text>
"#
        )
    };
    let bars: String = bars.iter().enumerate().map(bar).collect();
    format!("<text x=\"{x}\" y=\"{}\" font-weight=\"bold\">{title}</text>\n{bars}", y + 16)
}

fn colour(kind: Kind) -> &'static str {
    match kind {
        Kind::Transparent | Kind::Bridged => "#0969da",
        Kind::Ptp | Kind::ChainedPtp | Kind::Bridge | Kind::V1(_) => "#d9822b",
        Kind::Floor | Kind::WaitingFloor => "#afb8c1",
    }
}

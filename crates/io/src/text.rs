//! Escapes untrusted text, such as pod names, file names and Azure's messages.
//!
//! Such text must not forge a log line or send commands to a terminal. It is escaped where a line
//! is written, not where it is put together, so that no caller can forget. Control codes are spelt
//! out rather than stripped, as `anstream` would do, so that the reader sees what the text held.

use std::io::{self, Write};

/// Runtimes split a container's line at 16 KiB.
const MAX_LOG_LINE_CHARS: usize = 4000;

/// Control codes, and the invisible marks that reorder or break a line.
fn is_unsafe(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, spell_out: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unsafe(letter) {
            escaped.push_str(&spell_out(letter));
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// One line, with every control code spelt out. A second pass changes nothing.
pub fn one_line(text: &str) -> String {
    escape(text, |letter| letter.escape_default().to_string())
}

/// The same JSON, with escapes for what JSON itself lets through, such as the 8-bit control codes.
pub fn safe_json(json: &str) -> String {
    escape(json, |letter| match letter {
        '\n' => letter.into(),
        _ => format!("\\u{:04x}", u32::from(letter)),
    })
}

/// [`one_line`], cut from the middle, since a message has its cause first and its remedy last.
pub fn short_line(text: &str, max_chars: usize) -> String {
    let line = one_line(text);
    let length = line.chars().count();
    if length <= max_chars {
        return line;
    }
    let head = line.chars().take(max_chars / 2);
    let tail = line.chars().skip(length - max_chars.saturating_sub(1) / 2);
    head.chain(['…']).chain(tail).collect()
}

/// A log writer that turns each write, which is one `tracing` event, into one escaped line.
pub struct LogLine<W>(pub W);

impl<W: Write> Write for LogLine<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event));
        let line = short_line(&text, MAX_LOG_LINE_CHARS) + "\n";
        self.0.write_all(line.as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

//! The answer on stdout, and everything else on stderr.

use anyhow::Result;
use std::io::{self, ErrorKind, Write};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Thinking,
    Answer,
}

/// The reader of the answers has gone.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub(super) struct Closed;

#[derive(Default)]
pub(super) struct Screen {
    /// The part whose line has not been ended.
    open: Option<Part>,
}

impl Screen {
    pub fn show(&mut self, part: Part, text: &str) -> Result<()> {
        if self.open != Some(part) {
            self.end_line()?;
            self.open = Some(part);
            if part == Part::Thinking {
                aside("thinking: ");
            }
        }
        write(part, text)
    }

    pub fn end_line(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), |part| write(part, "\n"))
    }
}

pub(super) fn remark(text: &str) {
    aside(&format!("{text}\n"));
}

fn write(part: Part, text: &str) -> Result<()> {
    if part == Part::Thinking {
        aside(text);
        return Ok(());
    }
    let mut stdout = io::stdout();
    match stdout.write_all(inert(text).as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Closed.into()),
        outcome => Ok(outcome?),
    }
}

/// The answers are still wanted when nobody reads the rest.
pub(super) fn aside(text: &str) {
    io::stderr().write_all(inert(text).as_bytes()).ok();
}

/// Spells out each control character. It needs no state, so a sequence that is split between chunks is inert too.
fn inert(text: &str) -> String {
    let mut shown = String::new();
    for letter in text.chars() {
        match letter {
            '\r' => {}
            _ if letter.is_control() && !matches!(letter, '\n' | '\t') => shown.extend(letter.escape_unicode()),
            _ => shown.push(letter),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_kept_and_no_control_character_but_newline_and_tab_is() {
        assert_eq!(inert("把灯\t\"é\" \\\r\n\x1b[2J\u{9b}"), "把灯\t\"é\" \\\n\\u{1b}[2J\\u{9b}");
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..40).map(|_| random.char('\0'..'\u{100}')).collect();
            let drives = |letter: char| matches!(letter, '\0'..='\x08' | '\x0b'..='\x1f' | '\x7f'..='\u{9f}');
            assert!(!inert(&text).contains(drives), "seed {seed}");
        }
    }
}

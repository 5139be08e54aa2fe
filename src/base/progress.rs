//! Progress on stderr: a bar on a terminal, and a line every tenth of the way in a log.

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use std::io::{self, IsTerminal, PipeWriter, Write};
use std::sync::{LazyLock, Mutex};

/// One line of the terminal for each bar, since a download and a compile can run at once.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// While a server runs, its log takes our lines too.
pub static DIVERSION: Mutex<Option<PipeWriter>> = Mutex::new(None);

/// As `eprintln!`, but above the bars and not through them, and a closed or full output only loses the line.
macro_rules! say {
    ($($words:tt)*) => {
        $crate::base::progress::print(&(format!($($words)*) + "\n"))
    };
}
pub(crate) use say;

pub fn print(text: &str) {
    let diverted = DIVERSION.lock().ok().and_then(|log| log.as_ref()?.write_all(text.as_bytes()).ok());
    if diverted.is_none() {
        BARS.suspend(|| io::stderr().write_all(text.as_bytes()).ok());
    }
}

/// Whether a user at a terminal answers yes. Anywhere else the answer is no.
pub fn is_agreed(question: &str) -> io::Result<bool> {
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        print(&format!("{question} [y/N] "));
        io::stdin().read_line(&mut answer)?;
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// A warning that must be seen among an hour's output.
pub fn alarm(text: &str) {
    let rule = "=".repeat(80);
    say!("{rule}\nwarning: {text}\n{rule}");
}

pub struct Progress {
    bar: ProgressBar,
    tenths_logged: u64,
}

impl Progress {
    pub fn bytes(label: &str) -> Self {
        Self::new(label, "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
    }

    pub fn steps(label: &str) -> Self {
        Self::new(label, "{msg} {wide_bar} {pos}/{len} {elapsed}")
    }

    fn new(label: &str, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates above are valid");
        let bar = BARS.add(ProgressBar::hidden()).with_style(style).with_message(label.to_owned());
        Self { bar, tenths_logged: 0 }
    }

    pub fn set(&mut self, done: u64, total: u64) {
        self.bar.set_length(total);
        self.bar.set_position(done);
        let tenths = done * 10 / total.max(1);
        if self.bar.is_hidden() && tenths > self.tenths_logged && self.bar.elapsed().as_secs() >= 2 {
            self.tenths_logged = tenths;
            say!("{}: {}%", self.bar.message(), tenths * 10);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        BARS.remove(&self.bar);
    }
}

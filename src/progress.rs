//! Progress on stderr: a bar on a terminal, and a line every tenth of the way in a log.

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use std::sync::LazyLock;

/// One line of the terminal for each bar, since a download and a compile can run at once.
pub(crate) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// As `eprintln!`, but above the bars and not through them.
macro_rules! say {
    ($($words:tt)*) => {
        $crate::progress::BARS.suspend(|| eprintln!($($words)*))
    };
}
pub(crate) use say;

/// A warning that must be seen among an hour's output.
pub(crate) fn alarm(text: &str) {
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

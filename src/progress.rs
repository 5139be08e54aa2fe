//! Progress on stderr: a bar on a terminal, and a line every tenth of the way in a log.

use indicatif::{ProgressBar, ProgressStyle};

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
        Self { bar: ProgressBar::new(0).with_style(style).with_message(label.to_owned()), tenths_logged: 0 }
    }

    pub fn set(&mut self, done: u64, total: u64) {
        self.bar.set_length(total);
        self.bar.set_position(done);
        let tenths = done * 10 / total.max(1);
        if self.bar.is_hidden() && tenths > self.tenths_logged && self.bar.elapsed().as_secs() >= 2 {
            self.tenths_logged = tenths;
            eprintln!("{}: {}%", self.bar.message(), tenths * 10);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

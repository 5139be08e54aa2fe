//! The systemd units that run `update` on a schedule.

use super::Unit;
use anyhow::Result;

pub const NAME: &str = "ambient-engine-update";

impl Unit<'_> {
    /// Each unit's file name and text. `calendar` is a word of systemd's, such as `weekly`.
    pub fn render_timer(&self, calendar: &str) -> Result<[(String, String); 2]> {
        let service = format!(
            "# Written by `ambient-engine update --timer`.
[Unit]
Description=ambient-engine: try a newer llama.cpp

[Service]
Type=oneshot
{}Nice=19
CPUWeight=1
OOMScoreAdjust=1000
IOSchedulingClass=idle
",
            self.execution()?
        );
        let timer = format!(
            "# Written by `ambient-engine update --timer`.
[Unit]
Description=ambient-engine: try a newer llama.cpp {calendar}

[Timer]
OnCalendar={calendar}
RandomizedDelaySec=4h
Persistent=true

[Install]
WantedBy=timers.target
"
        );
        Ok([(format!("{NAME}.service"), service), (format!("{NAME}.timer"), timer)])
    }
}

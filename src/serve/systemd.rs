//! What a launch says to systemd.

use crate::base::progress::say;
use libsystemd::daemon::{self, NotifyState};

/// Tells systemd, if it started us, that units which wait for this one may start.
pub fn notify_ready() {
    if let Err(error) = daemon::notify(false, &[NotifyState::Ready]) {
        say!("warning: could not tell systemd that the server is ready: {error}");
    }
}

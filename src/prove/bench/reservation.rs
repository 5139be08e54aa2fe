//! Measuring gives way to serving: it does not start beside an endpoint, and it ends when one starts.

use crate::base::files::Lock;
use crate::base::hint::{self, hinted};
use crate::base::home::Home;
use crate::base::progress::say;
use crate::base::register::{self, Entry};
use crate::serve::find;
use crate::setup::{Request, Setup};
use anyhow::{Result, anyhow};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
const WAYS_ON: &str = "stop it with `ambient-engine stop`, or pass --beside-server to measure at its expense";

pub struct Reservation {
    /// The request, held to the reserved card.
    pub request: Request,
    /// Keeps two measuring commands from timing each other.
    _lock: Lock,
    _watch: Option<Sender<()>>,
}

/// An endpoint that measuring `request` would slow.
pub fn rival(home: &Home, request: &Request) -> Option<Entry> {
    rival_on(home, card(home, request).as_deref())
}

/// An endpoint that starts on the reserved card ends this process, and its servers die with it.
/// An error in their place could be recorded against the build.
pub fn reserve(home: &Home, request: &Request, beside_server: bool) -> Result<Reservation> {
    let (lock, mut request) = (Lock::acquire(&home.measuring_lock(), "measuring")?, request.clone());
    if beside_server {
        for server in find::launched(home) {
            say!("note: the server at {} shares this machine, and its requests will disturb the timings", server.url);
        }
        return Ok(Reservation { request, _lock: lock, _watch: None });
    }
    let card = card(home, &request);
    if let Some(Entry { port, .. }) = rival_on(home, card.as_deref()) {
        return Err(hinted(anyhow!("measuring would slow the server on port {port}"), WAYS_ON));
    }
    request.variables.extend(card.clone().map(|uuid| (VISIBLE.to_owned(), uuid)));
    let (home, (watch, ending)) = (home.clone(), mpsc::channel());
    std::thread::spawn(move || {
        while ending.recv_timeout(register::LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
            if let Some(Entry { port, .. }) = rival_on(&home, card.as_deref()) {
                say!("{}", hint::render(&hinted(anyhow!("giving way to the server on port {port}"), WAYS_ON)));
                std::process::exit(1);
            }
        }
    });
    Ok(Reservation { request, _lock: lock, _watch: Some(watch) })
}

fn card(home: &Home, request: &Request) -> Option<String> {
    Setup::resolve(home, request).ok()?.card()
}

fn rival_on(home: &Home, card: Option<&str>) -> Option<Entry> {
    register::entries(home).into_iter().find(|entry| entry.is_disturbed_by(card))
}

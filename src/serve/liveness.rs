//! Judges a server by its progress. A stuck one still answers `/health`.

use super::client::Client;
use super::ready::LOAD_WITHIN;
use crate::base::host;
use anyhow::{Result, ensure};
use serde_json::Value;
use std::convert::Infallible;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Watch {
    pub pid: u32,
    /// How long the server may make no progress.
    pub patience: Duration,
    /// How long it idles before it unloads its model, if it does.
    pub sleeps_after: Option<Duration>,
}

impl Watch {
    /// Fails, with the reason, once the server is stuck.
    pub fn await_stall(&self, client: &Client, is_abandoned: impl Fn() -> bool) -> Result<Infallible> {
        loop {
            self.sleeps_after.map(|idle| self.await_use(client, idle, &is_abandoned)).transpose()?;
            self.follow_work(client, &is_abandoned)?;
        }
    }

    /// Asking for `/slots` counts as use, so this waits until the server has stayed awake without our help.
    fn await_use(&self, client: &Client, idle: Duration, is_abandoned: impl Fn() -> bool) -> Result<()> {
        let (mut last_asleep, mut last_answer) = (Instant::now(), Instant::now());
        loop {
            self.require_running(&is_abandoned)?;
            // There is no answer while the model is being loaded again.
            match client.is_asleep(2 * LOOK_EVERY) {
                Ok(true) => (last_asleep, last_answer) = (Instant::now(), Instant::now()),
                Ok(false) if last_asleep.elapsed() > idle + 3 * LOOK_EVERY => return Ok(()),
                Ok(false) => last_answer = Instant::now(),
                Err(_) => ensure!(last_answer.elapsed() <= LOAD_WITHIN, "it did not wake"),
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }

    /// Returns when a server that may sleep has no work.
    fn follow_work(&self, client: &Client, is_abandoned: impl Fn() -> bool) -> Result<()> {
        let patience = self.patience;
        let (mut last_work, mut last_progress) = (Vec::new(), Instant::now());
        let mut question: Option<std::thread::JoinHandle<_>> = None;
        loop {
            self.require_running(&is_abandoned)?;
            // `/slots` is answered by the decoding loop, between batches; the thread keeps us looking meanwhile.
            if let Some(Ok(Ok(work))) = question.take_if(|asked| asked.is_finished()).map(|asked| asked.join())
                && (work != last_work || last_work.is_empty())
            {
                (last_work, last_progress) = (work, Instant::now());
                if last_work.is_empty() && self.sleeps_after.is_some() {
                    return Ok(());
                }
            }
            let is_in_time = last_progress.elapsed() <= patience + 2 * LOOK_EVERY;
            ensure!(is_in_time, "it made no progress for {} s", patience.as_secs());
            question.get_or_insert_with(|| {
                let client = client.clone();
                std::thread::spawn(move || client.get("/slots", patience).map(|answer| work_in_hand(&answer.body)))
            });
            std::thread::sleep(LOOK_EVERY);
        }
    }

    fn require_running(&self, is_abandoned: impl Fn() -> bool) -> Result<()> {
        ensure!(!is_abandoned(), "it is gone");
        ensure!(host::living(self.pid).is_none_or(|process| process.state != 'T'), "it was stopped by a signal");
        Ok(())
    }
}

/// How far each busy slot has come. Empty for an idle server, and for one that hides its slots.
fn work_in_hand(slots: &str) -> Vec<[Value; 4]> {
    let slots: Vec<Value> = serde_json::from_str(slots).unwrap_or_default();
    let fields = ["/id_task", "/n_prompt_tokens", "/n_prompt_tokens_processed", "/next_token/0/n_decoded"];
    let busy = slots.iter().filter(|slot| slot["is_processing"] == true);
    busy.map(|slot| fields.map(|field| slot.pointer(field).cloned().unwrap_or_default())).collect()
}

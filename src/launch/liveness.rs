//! Judges a server by its progress. A stuck one still answers `/health`.

use super::client::Client;
use serde_json::Value;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Returns, with the reason, once the server has made no progress for `patience`.
pub fn await_stall(client: &Client, pid: u32, patience: Duration, is_abandoned: impl Fn() -> bool) -> String {
    let (mut last_work, mut last_progress) = (Vec::new(), Instant::now());
    let mut question: Option<std::thread::JoinHandle<_>> = None;
    while !is_abandoned() {
        if is_stopped(pid) {
            return "it was stopped by a signal".to_owned();
        }
        // `/slots` is answered by the decoding loop, between batches; the thread keeps us looking meanwhile.
        if let Some(Ok(Ok(work))) = question.take_if(|asked| asked.is_finished()).map(|asked| asked.join())
            && (work != last_work || last_work.is_empty())
        {
            (last_work, last_progress) = (work, Instant::now());
        }
        if last_progress.elapsed() > patience + 2 * LOOK_EVERY {
            return format!("it made no progress for {} s", patience.as_secs());
        }
        question.get_or_insert_with(|| {
            let client = client.clone();
            std::thread::spawn(move || client.get("/slots", patience).map(|answer| work_in_hand(&answer.body)))
        });
        std::thread::sleep(LOOK_EVERY);
    }
    "it is gone".to_owned()
}

/// How far each busy slot has come. Empty for an idle server, and for one that hides its slots.
fn work_in_hand(slots: &str) -> Vec<[Value; 4]> {
    let slots: Vec<Value> = serde_json::from_str(slots).unwrap_or_default();
    let fields = ["/id_task", "/n_prompt_tokens", "/n_prompt_tokens_processed", "/next_token/0/n_decoded"];
    let busy = slots.iter().filter(|slot| slot["is_processing"] == true);
    busy.map(|slot| fields.map(|field| slot.pointer(field).cloned().unwrap_or_default())).collect()
}

fn is_stopped(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('T'))
}

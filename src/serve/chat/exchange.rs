//! One question to the server and its reply, with errors that say what the user can do.

use super::screen::{Closed, Part};
use crate::base::hint::{Hint, hinted};
use crate::serve::client::{Client, LOOK_UP_WITHIN};
use crate::serve::reply::{Reply, milliseconds_since};
use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use std::io::{BufReader, Read};
use std::time::{Duration, Instant};

/// A long reply from a processor can take hours, and Ctrl-C ends the wait.
const REPLY_WITHIN: Duration = Duration::from_secs(24 * 60 * 60);
const IS_IT_RUNNING: &str = "`ambient-engine status` says whether it is running, and its own output says what happened";

pub struct Server {
    pub client: Client,
    pub model: String,
}

impl Server {
    /// Tries the address and the key before anything is typed. `model` stands in where the server lists none.
    pub fn greet(client: Client, model: String) -> Result<Self> {
        let silent = |error: anyhow::Error| anyhow!("no server answers at {}: {}", client.url, error.root_cause());
        let props = client.get("/props", LOOK_UP_WITHIN).map_err(silent);
        let props = props.hint("start one with `ambient-engine up`, or give its address with --url")?;
        if matches!(props.status, 401 | 503) {
            return Err(refusal_in(props.status, props.body.as_bytes()));
        }
        Ok(Self { model: client.model().ok().flatten().unwrap_or(model), client })
    }

    /// Sends `request`, and gives `show` each piece of the reply as it arrives.
    pub(super) fn stream(&self, mut request: Value, mut show: impl FnMut(Part, &str) -> Result<()>) -> Result<Reply> {
        (request["model"], request["stream"]) = (json!(self.model), json!(true));
        let lost = |error: anyhow::Error| match error.is::<Closed>() {
            true => error,
            false => {
                hinted(anyhow!("the connection to {} was lost: {}", self.client.url, error.root_cause()), IS_IT_RUNNING)
            }
        };
        let (sent, mut shown) = (Instant::now(), [0, 0]);
        let (status, body) = self.client.open("/v1/chat/completions", &request, REPLY_WITHIN).map_err(lost)?;
        if status != 200 {
            return Err(refusal_in(status, body));
        }
        let show_news = |reply: &Reply| {
            let parts = [(Part::Thinking, &reply.thinking), (Part::Answer, &reply.content)].into_iter().zip(&mut shown);
            let mut news = parts.filter(|((_, text), shown)| text.len() > **shown);
            news.try_for_each(|((part, text), shown)| show(part, &text[std::mem::replace(shown, text.len())..]))
        };
        let reply = Reply::from_stream(BufReader::new(body), sent, show_news).map_err(lost)?;
        match &reply.fault {
            Some(_) if !reply.error.is_null() => {
                Err(refusal(reply.error["code"].as_u64().unwrap_or(500), &reply.error))
            }
            Some(fault) => Err(lost(anyhow!(fault.clone()))),
            None => Ok(Reply { total_ms: milliseconds_since(sent), ..reply }),
        }
    }
}

fn refusal_in(status: u16, body: impl Read) -> anyhow::Error {
    refusal(status.into(), &serde_json::from_reader::<_, Value>(body).unwrap_or_default()["error"])
}

fn refusal(status: u64, error: &Value) -> anyhow::Error {
    let words = error["message"].as_str().unwrap_or("no reason given");
    let (cause, remedy) = match status {
        401 => ("the server wants another API key", "pass the file that holds its key with --api-key-file"),
        503 => ("the server is not ready", "wait until `ambient-engine status` says that it is serving"),
        _ if words.to_lowercase().contains("context size") => (
            "the conversation no longer fits the server's context",
            "type /new to start afresh, or restart the server with a larger --set context=N",
        ),
        404 => ("the server has no chat route", "check that --url or --port names a llama-server"),
        _ => ("the server refused the message", "its own output may say more"),
    };
    hinted(anyhow!("{cause} ({status}: {})", words.escape_debug()), remedy)
}

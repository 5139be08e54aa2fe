//! Finding the server, and reading its replies as they come.

use super::screen::Part;
use crate::base::hint::{Hint, hinted};
use crate::base::home::Home;
use crate::serve::client::{Client, local_url};
use crate::serve::running::Running;
use crate::setup::profile::Profile;
use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use std::fmt;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

const LOOK_UP_WITHIN: Duration = Duration::from_secs(10);
/// A long reply from a processor can take hours, and Ctrl-C ends the wait.
const REPLY_WITHIN: Duration = Duration::from_secs(24 * 60 * 60);
const IS_IT_RUNNING: &str = "`ambient-engine status` says whether it is running, and its own output says what happened";

pub struct Server {
    client: Client,
    model: String,
}

#[derive(Default)]
pub(super) struct Reply {
    answer: String,
    thinking: String,
    pub is_cut: bool,
    /// llama-server's `timings`; null from other servers.
    timings: Value,
    took: Duration,
}

impl Server {
    /// The server at `url`; without one, the server that `launch` has running, or else the profile's address.
    pub fn find(home: &Home, profile: &Profile, url: Option<String>) -> Result<Self> {
        let launched = Running::list(home)?;
        let url = match (url, launched.as_slice()) {
            (Some(url), _) => url,
            (None, []) => local_url(&profile.host, profile.port),
            (None, [only]) => only.url.clone(),
            (None, several) => {
                let urls: Vec<_> = several.iter().map(|running| &*running.url).collect();
                let error = anyhow!("several servers are running: {}", urls.join(", "));
                return Err(hinted(error, "choose one with --port or --url"));
            }
        };
        let noted = || launched.iter().find(|running| running.url == url)?.api_key().ok()?;
        let client = Client::new(&url, profile.api_keys()?.into_iter().next().or_else(noted))?;

        let get = |route| {
            let silent = |error: anyhow::Error| anyhow!("no server answers at {url}: {}", error.root_cause());
            let hint = "start one with `ambient-engine up`, or give its address with --url";
            client.get(route, LOOK_UP_WITHIN).map_err(silent).hint(hint)
        };
        // The list of models needs no key, so another route tries the key before anything is typed.
        let props = get("/props")?;
        if matches!(props.status, 401 | 503) {
            return Err(refusal(props.status.into(), &serde_json::from_str(&props.body).unwrap_or_default()));
        }
        let models = get("/v1/models")?.json().unwrap_or_default();
        let model = models["data"][0]["id"].as_str().map_or_else(|| profile.model_id(), str::to_owned);
        Ok(Self { client, model })
    }

    /// Sends `request`, and gives `show` each piece of the reply as it arrives.
    pub(super) fn stream(&self, mut request: Value, mut show: impl FnMut(Part, &str) -> Result<()>) -> Result<Reply> {
        (request["model"], request["stream"]) = (json!(self.model), json!(true));
        let lost = |error: anyhow::Error| {
            hinted(anyhow!("the connection to {} was lost: {}", self.client.url, error.root_cause()), IS_IT_RUNNING)
        };
        let (mut reply, sent) = (Reply::default(), Instant::now());
        let (status, body) = self.client.open("/v1/chat/completions", &request, REPLY_WITHIN).map_err(lost)?;
        if status != 200 {
            return Err(refusal(status.into(), &serde_json::from_reader(body).unwrap_or_default()));
        }
        for line in BufReader::new(body).split(b'\n') {
            let line = line.map_err(|error| lost(error.into()))?;
            match line.strip_prefix(b"data:").map(<[u8]>::trim_ascii) {
                None => {}
                Some(b"[DONE]") => return Ok(Reply { took: sent.elapsed(), ..reply }),
                Some(event) => {
                    let event = serde_json::from_slice(event).context("the server sent an event that is not JSON");
                    reply.absorb(&event.hint(IS_IT_RUNNING)?, &mut show)?;
                }
            }
        }
        Err(lost(anyhow!("the reply stopped before its end")))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.model, self.client.url)
    }
}

impl Reply {
    fn absorb(&mut self, event: &Value, show: &mut impl FnMut(Part, &str) -> Result<()>) -> Result<()> {
        if !event["error"].is_null() {
            return Err(refusal(event["error"]["code"].as_u64().unwrap_or(500), event));
        }
        let choice = &event["choices"][0];
        for (part, field, whole) in
            [(Part::Thinking, "reasoning_content", &mut self.thinking), (Part::Answer, "content", &mut self.answer)]
        {
            if let Some(text) = choice["delta"][field].as_str().filter(|text| !text.is_empty()) {
                whole.push_str(text);
                show(part, text)?;
            }
        }
        self.is_cut |= choice["finish_reason"] == "length";
        if let Some(timings) = event.get("timings") {
            self.timings = timings.clone();
        }
        Ok(())
    }

    /// The reply as a turn of the conversation. The template decides whether the model sees its thinking again.
    pub fn message(&self) -> Value {
        let mut message = json!({"role": "assistant", "content": self.answer});
        if !self.thinking.is_empty() {
            message["reasoning_content"] = json!(self.thinking);
        }
        message
    }

    pub fn speed(&self) -> String {
        let figure = |name: &str| self.timings[name].as_f64();
        let written = figure("predicted_n").zip(figure("predicted_per_second"));
        let read = figure("prompt_n").zip(figure("prompt_ms"));
        let parts = [
            written.map(|(tokens, rate)| format!("{tokens} tokens at {rate:.1} tokens/s")),
            read.map(|(tokens, ms)| format!("{tokens} new prompt tokens in {ms:.0} ms")),
            Some(format!("{:.1} s in all", self.took.as_secs_f64())),
        ];
        format!("[{}]", parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}

fn refusal(status: u64, body: &Value) -> anyhow::Error {
    let words = body["error"]["message"].as_str().unwrap_or("no reason given");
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

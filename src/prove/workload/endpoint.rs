//! A chat-completions route, ours or anyone's.

use super::Reply;
use super::wire::merged;
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::serve::client::{Answer, Client, LOOK_UP_WITHIN};
use crate::serve::find;
use crate::serve::ready::Ready;
use crate::serve::reply::{milliseconds_since, rivals_of};
use crate::setup::features::Report;
use crate::setup::profile::Profile;
use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read};
use std::str::FromStr;
use std::time::{Duration, Instant};

const CHAT: &str = "/v1/chat/completions";
/// Far past ambient's deadlines, so that a late reply is measured and not only missed.
const REPLY_WITHIN: Duration = Duration::from_secs(300);
const HANG_UP_AFTER: Duration = Duration::from_millis(200);
/// How the template starts in the files of every release.
const SYNTHETIC_TEMPLATE: &str = "{#- ChatML with XML tool calls and a think block";

/// A URL as the user gave it: a server's address, its `/v1`, or the whole route.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    base: String,
    route: &'static str,
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let url = reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("write it as in http://127.0.0.1:8080")?;
        let is_bare = url.username().is_empty() && url.password().is_none() && url.query().is_none();
        ensure!(is_bare, "it cannot hold a password or a query; give a key with --api-key-file");
        let whole = url.origin().ascii_serialization() + url.path().trim_end_matches('/');
        let endings = [(CHAT, CHAT), ("/chat/completions", "/chat/completions"), ("/v1", CHAT)];
        let known = endings.iter().find_map(|(ending, route)| Some((whole.strip_suffix(ending)?, *route)));
        let (base, route) = known.unwrap_or((&whole, CHAT));
        Ok(Self { base: base.to_owned(), route })
    }
}

#[derive(Clone)]
pub struct Endpoint {
    client: Client,
    route: &'static str,
    pub model: String,
}

impl Endpoint {
    pub fn of(ready: &Ready) -> Self {
        Self { client: ready.client.clone(), route: CHAT, model: ready.model.clone() }
    }

    /// Asks for the profile's model if the server lists it or lists nothing, and otherwise for its first.
    pub fn connect(home: &Home, address: &Address, profile: &Profile) -> Result<Self> {
        let client = find::at(home, profile, &address.base)?.client;
        let answer = (client.get(&address.route.replace("chat/completions", "models"), LOOK_UP_WITHIN))
            .map_err(|error| anyhow!("{} does not answer: {}", address.base, error.root_cause()))
            .hint("start the server, or correct --url")?;
        let (listed, wanted) = (answer.models().unwrap_or_default(), profile.model_id());
        let model = listed.first().filter(|_| !listed.contains(&wanted)).cloned().unwrap_or(wanted);
        Ok(Self { client, route: address.route, model })
    }

    pub fn url(&self) -> String {
        format!("{}{}", self.client.url, self.route)
    }

    /// The error is the connection's; what else can go wrong is the reply's `fault`.
    pub fn ask(&self, request: &Value) -> Result<Reply> {
        let (request, sent) = (self.addressed(request), Instant::now());
        let (status, mut body) = self.client.open(self.route, &request, REPLY_WITHIN)?;
        let mut whole = Vec::new();
        let reply = if (200..300).contains(&status) && request["stream"] == true {
            Reply::from_stream(BufReader::new(body), sent, |_| Ok(()))?
        } else {
            body.read_to_end(&mut whole)?;
            let refusal = || Answer { status, body: String::from_utf8_lossy(&whole).into_owned() }.json().unwrap_err();
            match status {
                200..300 => Reply::from_body(&whole),
                401 => return Err(refusal()).hint("pass its key with --api-key-file"),
                _ => Reply { fault: Some(refusal().to_string()), ..Reply::default() },
            }
        };
        Ok(Reply { total_ms: milliseconds_since(sent), ..reply })
    }

    /// As [`Self::ask`], with a fault as an error.
    pub fn require(&self, request: &Value) -> Result<Reply> {
        let reply = self.ask(request)?;
        reply.fault.clone().map_or(Ok(reply), |fault| Err(anyhow!(fault)))
    }

    /// As [`Self::require`], with all requests sent together.
    pub fn require_at_once(&self, requests: &[Value]) -> Result<Vec<Reply>> {
        std::thread::scope(|scope| {
            let asking: Vec<_> = requests.iter().map(|request| scope.spawn(|| self.require(request))).collect();
            asking.into_iter().map(|thread| thread.join().expect("asking does not panic")).collect()
        })
    }

    /// The replies to `long`, which gets `alone` by itself, and to `short`, which is sent a third of the way into it.
    pub fn require_beside(&self, long: &Value, alone: &Reply, short: &Value) -> Result<(Reply, Reply)> {
        std::thread::scope(|scope| {
            let running = scope.spawn(|| self.require(long));
            std::thread::sleep(Duration::from_secs_f64(alone.total_ms / 1000.0 / 3.0));
            let short = self.require(short)?;
            Ok((running.join().expect("asking does not panic")?, short))
        })
    }

    /// Sends a request and hangs up: after the first line of a stream, or else after a moment.
    pub fn abandon(&self, request: &Value) -> Result<()> {
        let request = self.addressed(request);
        if request["stream"] == true {
            BufReader::new(self.client.open(self.route, &request, REPLY_WITHIN)?.1).skip_until(b'\n')?;
            return Ok(());
        }
        match self.client.open(self.route, &request, HANG_UP_AFTER) {
            Err(error) if !error.downcast_ref().is_some_and(reqwest::Error::is_timeout) => Err(error),
            _ => Ok(()),
        }
    }

    /// One of llama-server's own routes; null from a server that lacks it.
    pub fn look_up(&self, route: &str) -> Value {
        self.client.get(route, LOOK_UP_WITHIN).and_then(|answer| answer.json()).unwrap_or_default()
    }

    /// Whether the engine still has copies to the host to make, which a stop would lose.
    pub fn is_copying_its_cache(&self) -> bool {
        let metrics = self.client.get("/metrics", LOOK_UP_WITHIN);
        metrics.is_ok_and(|answer| answer.body.lines().any(|line| line == "ambient:cache_copying 1"))
    }

    /// What the engine says of itself; `None` from any other server.
    pub fn report(&self) -> Result<Option<Report>> {
        self.client.report(LOOK_UP_WITHIN)
    }

    pub fn tokenise(&self, text: &str) -> Result<Vec<u64>> {
        let mut answer = self.client.post("/tokenize", &json!({"content": text}), LOOK_UP_WITHIN)?;
        serde_json::from_value(answer["tokens"].take()).context("the server gave no tokens")
    }

    /// The `count` likeliest tokens after these, with their log-probabilities, the likeliest first.
    pub fn likeliest_after(&self, tokens: &[u64], count: usize) -> Result<Vec<(u64, f64)>> {
        let request = json!({"prompt": tokens, "n_predict": 1, "n_probs": count, "temperature": 0});
        let reply = self.client.post("/completion", &request, REPLY_WITHIN)?;
        Ok(rivals_of(&reply["completion_probabilities"][0]))
    }

    /// Whether it serves a model written by `synth`, which has a chat template of its own.
    pub fn is_synthetic(&self) -> bool {
        self.look_up("/props")["chat_template"].as_str().is_some_and(|text| text.starts_with(SYNTHETIC_TEMPLATE))
    }

    fn addressed(&self, request: &Value) -> Value {
        merged(json!({"model": self.model}), request.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_synthetic_template_keeps_its_mark() {
        assert!(include_str!("../../model/synth/chat_template.jinja").starts_with(SYNTHETIC_TEMPLATE));
    }

    #[test]
    fn every_way_to_paste_an_address_gives_the_route() {
        let route = |text: &str| text.parse::<Address>().map(|address| address.base + address.route).ok();
        for text in ["http://a:1", "http://a:1/", "http://a:1/v1/", " http://a:1/v1/chat/completions\n"] {
            assert_eq!(route(text).unwrap(), "http://a:1/v1/chat/completions");
        }
        assert_eq!(route("https://a/x/v4/chat/completions").unwrap(), "https://a/x/v4/chat/completions");
        assert_eq!(["localhost:8080", "http://me:secret@a", "http://a?key=1"].map(route), [None, None, None]);
    }
}

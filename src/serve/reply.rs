//! A chat completion, whole or streamed, put together as ambient does.

use anyhow::Result;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::BufRead;
use std::time::Instant;

#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// Why the exchange itself failed, whatever the model said.
    pub fault: Option<String>,
    /// The `error` that the server sent in place of a reply, or in the middle of one.
    pub error: Value,
    pub content: String,
    pub thinking: String,
    pub thinking_pieces: usize,
    /// By their index.
    pub calls: BTreeMap<u64, Call>,
    pub finish_reason: Option<String>,
    /// Only if `logprobs` were asked for.
    pub tokens: Vec<Token>,
    pub prompt_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub completion_tokens: Option<u64>,
    /// llama-server's `timings`; null from other servers.
    pub timings: Value,
    /// When the first chunk came; `None` unless streamed.
    pub first_token_ms: Option<f64>,
    pub total_ms: f64,
    /// Between two pieces of a stream.
    pub longest_pause_ms: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    pub name: String,
    pub arguments: String,
    pub pieces: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub id: u64,
    /// The likeliest ids at its place, each with its log-probability.
    pub rivals: Vec<(u64, f64)>,
}

impl Reply {
    pub fn from_body(body: &[u8]) -> Self {
        let mut reply = Self::default();
        if !reply.absorb(body, "message") {
            reply.fault.get_or_insert("the reply has no choice".to_owned());
        }
        reply
    }

    /// Reads server-sent events, and shows `watch` the reply as it grows. The error is the connection's, or its own.
    pub fn from_stream(
        stream: impl BufRead,
        sent: Instant,
        mut watch: impl FnMut(&Self) -> Result<()>,
    ) -> Result<Self> {
        let (mut reply, mut last_piece_ms) = (Self::default(), None);
        for line in stream.split(b'\n') {
            let line = line?;
            let Some(data) = line.strip_prefix(b"data:").map(<[u8]>::trim_ascii) else { continue };
            if data == b"[DONE]" {
                return Ok(reply);
            }
            if reply.absorb(data, "delta") {
                let now = milliseconds_since(sent);
                reply.first_token_ms.get_or_insert(now);
                let pause = last_piece_ms.replace(now).map(|last: f64| now - last);
                reply.longest_pause_ms = pause.into_iter().chain(reply.longest_pause_ms).reduce(f64::max);
            }
            watch(&reply)?;
        }
        reply.fault.get_or_insert("the stream did not end with [DONE]".to_owned());
        Ok(reply)
    }

    /// Prompt tokens that did not come from the cache.
    pub fn processed_tokens(&self) -> Option<u64> {
        self.timings["prompt_n"]
            .as_u64()
            .or(self.prompt_tokens.zip(self.cached_tokens).map(|(all, cached)| all.saturating_sub(cached)))
    }

    /// Takes in one body or chunk, and says whether it had a choice.
    fn absorb(&mut self, json: &[u8], part: &str) -> bool {
        let Ok(chunk) = serde_json::from_slice::<Value>(json) else {
            self.fault.get_or_insert(format!("this is not JSON: {:?}", start_of(&String::from_utf8_lossy(json))));
            return false;
        };
        if let Some(error) = chunk.get("error") {
            let message = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
            self.fault.get_or_insert(format!("the reply holds an error: {:?}", start_of(&message)));
            self.error = error.clone();
        }
        let usage = &chunk["usage"];
        self.prompt_tokens = usage["prompt_tokens"].as_u64().or(self.prompt_tokens);
        self.cached_tokens = usage["prompt_tokens_details"]["cached_tokens"].as_u64().or(self.cached_tokens);
        self.completion_tokens = usage["completion_tokens"].as_u64().or(self.completion_tokens);
        if chunk["timings"].is_object() {
            self.timings = chunk["timings"].clone();
        }
        let choice = &chunk["choices"][0];
        self.finish_reason = choice["finish_reason"].as_str().map(str::to_owned).or(self.finish_reason.take());
        let token = |entry: &Value| Some(Token { id: entry["id"].as_u64()?, rivals: rivals_of(entry) });
        self.tokens.extend(items(&choice["logprobs"]["content"]).filter_map(token));
        self.absorb_message(&choice[part]);
        choice.is_object()
    }

    fn absorb_message(&mut self, message: &Value) {
        self.content += text(&message["content"]);
        self.thinking += text(&message["reasoning_content"]);
        self.thinking_pieces += usize::from(!text(&message["reasoning_content"]).is_empty());
        for (place, piece) in (0..).zip(items(&message["tool_calls"])) {
            let (name, arguments) = (&piece["function"]["name"], &piece["function"]["arguments"]);
            if !arguments.is_string() && !arguments.is_null() {
                self.fault.get_or_insert("the call's arguments are not a JSON string".to_owned());
            }
            let call = self.calls.entry(piece["index"].as_u64().unwrap_or(place)).or_default();
            call.name += text(name);
            call.arguments += text(arguments);
            call.pieces += usize::from(!text(arguments).is_empty());
        }
    }
}

/// The likeliest ids at a token's place, each with its log-probability.
pub fn rivals_of(token: &Value) -> Vec<(u64, f64)> {
    items(&token["top_logprobs"]).filter_map(|rival| rival["id"].as_u64().zip(rival["logprob"].as_f64())).collect()
}

/// Enough of a reply to quote.
pub fn start_of(text: &str) -> String {
    text.trim().chars().take(60).collect()
}

pub fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;
    use std::io::BufReader;

    const ARGUMENTS: &str = r#"{"rows":[{"text":"把灯关了 \"data: [DONE]\"","speaker":"V1"}],"action":"none"}"#;

    fn stream(random: &mut fastrand::Rng) -> String {
        let piece =
            |function: Value| json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": function}]}}]});
        let mut events = vec![piece(json!({"name": "decision"})).to_string()];
        let letters: Vec<_> = ARGUMENTS.chars().collect();
        let parts = letters.chunks(random.usize(1..20));
        events.extend(parts.map(|part| piece(json!({"arguments": String::from_iter(part)})).to_string()));
        let usage = json!({"prompt_tokens": 90, "prompt_tokens_details": {"cached_tokens": 70}});
        events.extend([json!({"choices": [], "usage": usage}).to_string(), "[DONE]".to_owned()]);
        let (space, end) = (["", " "][random.usize(..2)], ["\n", "\r\n"][random.usize(..2)]);
        events.iter().map(|event| format!(": ping{end}data:{space}{event}{end}{end}")).collect()
    }

    #[test]
    fn a_stream_reads_the_same_however_it_is_cut_and_fails_if_it_stops_short() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (text, buffer) = (stream(&mut random), random.usize(1..64));
            let read = |bytes| {
                Reply::from_stream(BufReader::with_capacity(buffer, bytes), Instant::now(), |_| Ok(())).unwrap()
            };
            let reply = read(text.as_bytes());
            assert_eq!((&reply.fault, reply.processed_tokens()), (&None, Some(20)), "seed {seed}");
            assert_eq!((&*reply.calls[&0].name, &*reply.calls[&0].arguments), ("decision", ARGUMENTS), "seed {seed}");
            assert!(read(&text.as_bytes()[..random.usize(..text.trim_end().len())]).fault.is_some(), "seed {seed}");
        }
    }

    #[test]
    fn arguments_that_are_an_object_and_error_bodies_are_faults() {
        let object = json!({"choices": [{"message": {"tool_calls": [{"function": {"arguments": {}}}]}}]});
        for body in [object.to_string(), r#"{"error": {}}"#.to_owned(), "{}".to_owned(), "<html>".to_owned()] {
            assert!(Reply::from_body(body.as_bytes()).fault.is_some(), "{body}");
        }
    }
}

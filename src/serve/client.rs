//! Requests to a llama-server.

use crate::setup::features::{self, Report};
use anyhow::{Context, Result, bail};
use reqwest::blocking::RequestBuilder;
use serde_json::Value;
use std::io::Read;
use std::time::Duration;

pub const LOOK_UP_WITHIN: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct Client {
    http: reqwest::blocking::Client,
    /// As in `http://127.0.0.1:8080`.
    pub url: String,
    pub key: Option<String>,
}

pub struct Answer {
    pub status: u16,
    pub body: String,
}

/// Where a client on this machine finds a server that binds `host`.
pub fn local_url(host: &str, port: u16) -> String {
    match host {
        "0.0.0.0" => format!("http://127.0.0.1:{port}"),
        "::" => format!("http://[::1]:{port}"),
        _ if host.contains(':') => format!("http://[{host}]:{port}"),
        _ => format!("http://{host}:{port}"),
    }
}

impl Client {
    pub fn new(url: &str, key: Option<String>) -> Result<Self> {
        // Proxy variables would otherwise apply to loopback too.
        let http = reqwest::blocking::Client::builder().no_proxy().pool_max_idle_per_host(0).build()?;
        Ok(Self { http, url: url.to_owned(), key })
    }

    pub fn get(&self, route: &str, within: Duration) -> Result<Answer> {
        Answer::read(self.send(self.http.get(format!("{}{route}", self.url)), within)?)
    }

    pub fn post(&self, route: &str, body: &Value, within: Duration) -> Result<Value> {
        Answer::read(self.open(route, body, within)?)?.json()
    }

    /// The first model that it lists.
    pub fn model(&self) -> Result<Option<String>> {
        Ok(self.get("/v1/models", LOOK_UP_WITHIN)?.models()?.into_iter().next())
    }

    /// What the engine says of itself; `None` from a server without it.
    pub fn report(&self, within: Duration) -> Result<Option<Report>> {
        let answer = self.get(features::ROUTE, within)?;
        Report::from_answer(answer.status, &answer.body)
    }

    /// Whether `--sleep-idle-seconds` has unloaded the model. Asking neither wakes the server nor keeps it awake.
    pub fn is_asleep(&self, within: Duration) -> Result<bool> {
        Ok(self.get("/props", within)?.json().is_ok_and(|properties| properties["is_sleeping"] == true))
    }

    /// The status of a POST, and its body as it arrives. Dropping the body hangs up.
    pub fn open(&self, route: &str, body: &Value, within: Duration) -> Result<(u16, impl Read + use<>)> {
        self.send(self.http.post(format!("{}{route}", self.url)).json(body), within)
    }

    fn send(&self, request: RequestBuilder, within: Duration) -> Result<(u16, impl Read + use<>)> {
        let response = self.key.iter().fold(request, RequestBuilder::bearer_auth).timeout(within).send()?;
        Ok((response.status().as_u16(), response.take(MAX_BODY_BYTES)))
    }
}

impl Answer {
    fn read((status, body): (u16, impl Read)) -> Result<Self> {
        Ok(Self { status, body: std::io::read_to_string(body)? })
    }

    /// The ids in a list of models.
    pub fn models(&self) -> Result<Vec<String>> {
        let listing = self.json()?;
        let models = listing["data"].as_array().into_iter().flatten();
        Ok(models.filter_map(|model| model["id"].as_str()).map(str::to_owned).collect())
    }

    /// The body of a success; otherwise the server's own words as an error.
    pub fn json(&self) -> Result<Value> {
        let value = serde_json::from_str::<Value>(&self.body);
        if self.status != 200 {
            let message = value.as_ref().ok().and_then(|value| value["error"]["message"].as_str());
            bail!("the server answered {}: {}", self.status, message.unwrap_or("no reason given").escape_debug());
        }
        value.context("the server's answer is not JSON")
    }
}

//! Which failures deserve another try, and how long to wait for it.

use crate::base::hint::hinted;
use crate::base::host;
use crate::base::progress::say;
use anyhow::{Result, anyhow};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::{StatusCode, Url};
use std::iter::Enumerate;
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A server that asks for a longer pause ends the run.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const RETRIES: usize = 7;
/// Being offline should be reported in seconds.
const CONNECT_RETRIES: usize = 3;

/// A failed attempt. Any plain error converts into one that is not retried.
pub struct Failure {
    error: anyhow::Error,
    retries: usize,
    retry_after: Option<Duration>,
}

impl Failure {
    pub(super) fn transient(error: impl Into<anyhow::Error>) -> Self {
        Self { retries: RETRIES, ..hinted(error, "run the command again; it continues where it stopped").into() }
    }

    /// A signed address that a redirect gave was refused. The next attempt gets a new one.
    pub(super) fn expired_address(host: &str) -> Self {
        let error = anyhow!("it redirects to {host}, which answered {}", StatusCode::FORBIDDEN);
        let hint = format!("a proxy or a firewall may block {host}; otherwise try later");
        Self { retries: CONNECT_RETRIES, ..hinted(error, hint).into() }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self { error, retries: 0, retry_after: None }
    }
}

/// The HTTP status that ended a download, for callers that know what it means on their server.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {0}")]
pub struct Refused(pub StatusCode);

pub struct Backoff(Enumerate<ExponentialBackoff>);

impl Backoff {
    pub fn new() -> Self {
        Self(ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).without_max_times().build().enumerate())
    }

    /// Sleeps until the next attempt is due, or returns the error if there is to be none.
    pub fn wait(&mut self, failure: Failure) -> Result<()> {
        let Some((_, pause)) = self.0.next().filter(|(retry, _)| *retry < failure.retries) else {
            return Err(failure.error);
        };
        let pause = pause.max(failure.retry_after.unwrap_or_default());
        if pause > LONGEST_PAUSE {
            return Err(failure.error.context(format!("asked to come back in {} s", pause.as_secs())));
        }
        say!("{:#}; trying again in {:.1} s", failure.error, pause.as_secs_f32());
        std::thread::sleep(pause);
        Ok(())
    }
}

/// Sends a request. An answer that may be better next time is a failure.
pub fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let response = request.send().map_err(unreachable_server)?;
    let status = response.status();
    if !status.is_server_error() && !matches!(status.as_u16(), 408 | 429) {
        return Ok(response);
    }
    let text = |name| response.headers().get(name)?.to_str().ok();
    let seconds =
        text("retry-after").and_then(|text| text.parse().ok()).or_else(|| seconds_to_reset(text("ratelimit")?));
    Err(Failure { error: Refused(status).into(), retries: RETRIES, retry_after: seconds.map(Duration::from_secs) })
}

pub fn require_success(response: Response) -> Result<Response> {
    if response.status().is_success() { Ok(response) } else { Err(Refused(response.status()).into()) }
}

/// When every spent quota is back, from a list such as `"resolvers";r=0;t=55`: `r` requests remain for `t` seconds.
fn seconds_to_reset(quotas: &str) -> Option<u64> {
    let wait = |quota: &str| {
        let number = |key| quota.split(';').find_map(|part| part.trim().strip_prefix(key)?.parse::<u64>().ok());
        number("t=").filter(|_| number("r=") == Some(0))
    };
    quotas.split(',').filter_map(wait).max()
}

fn unreachable_server(error: reqwest::Error) -> Failure {
    if error.is_builder() {
        return anyhow!(error.without_url()).into();
    }
    let retries = if error.is_connect() { CONNECT_RETRIES } else { RETRIES };
    let hint = match error.url().and_then(proxy_for) {
        Some((variable, proxy)) => format!("{variable} names the proxy {proxy}: check it, or add the host to NO_PROXY"),
        None => "check the network; behind a proxy, set HTTPS_PROXY".to_owned(),
    };
    Failure { retries, ..hinted(error.without_url(), hint).into() }
}

/// The variable that sets a proxy for `url`, and that proxy without its password.
fn proxy_for(url: &Url) -> Option<(String, String)> {
    let names = [format!("{}_proxy", url.scheme()), "all_proxy".to_owned()];
    names.into_iter().flat_map(|name| [name.to_uppercase(), name]).find_map(|name| {
        let proxy = host::variable(&name)?.rsplit('@').next()?.to_owned();
        Some((name, proxy))
    })
}

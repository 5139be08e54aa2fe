//! One request and its redirects. They are followed here, so that credentials go to the first origin only.

use super::host;
use super::retry::{self, Failure};
use anyhow::{Context, Result, anyhow};
use reqwest::blocking::{Client, Response};
use reqwest::{Method, StatusCode, Url, header, redirect};
use std::time::Duration;

const MOST_REDIRECTS: usize = 10;

pub struct Request<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub token: Option<&'a str>,
    pub accept: &'a str,
    pub first_byte: u64,
    /// A redirect that has this header is the answer, and is not followed.
    pub stop_at: Option<&'a str>,
}

pub fn client() -> Result<Client> {
    let agent = concat!("ambient-engine/", env!("CARGO_PKG_VERSION"));
    // In the blocking client the timeout applies to each read, so it catches a stall without limiting the transfer.
    let client = Client::builder().user_agent(agent).timeout(Duration::from_secs(60));
    let client = client.connect_timeout(Duration::from_secs(15)).redirect(redirect::Policy::none());
    client.build().context("setting up HTTPS")
}

impl<'a> Request<'a> {
    pub fn get(url: &'a Url) -> Self {
        Self { method: Method::GET, url, token: None, accept: "*/*", first_byte: 0, stop_at: None }
    }

    /// The last answer, unless it is a failure that may pass.
    pub fn send(&self, client: &Client) -> Result<Response, Failure> {
        let mut url = self.url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let response = retry::send(self.hop(client, &url))?;
            if response.status() == StatusCode::FORBIDDEN && url.origin() != self.url.origin() {
                return Err(Failure::expired_address(host(&url)));
            }
            let is_last = self.stop_at.is_some_and(|name| response.headers().contains_key(name));
            let location = response.headers().get(header::LOCATION);
            let Some(location) = location.filter(|_| response.status().is_redirection() && !is_last) else {
                return Ok(response);
            };
            url = url.join(&String::from_utf8_lossy(location.as_bytes())).context("a redirect names no address")?;
        }
        Err(anyhow!("it redirects more than {MOST_REDIRECTS} times").into())
    }

    fn hop(&self, client: &Client, url: &Url) -> reqwest::blocking::RequestBuilder {
        let is_first_origin = url.origin() == self.url.origin();
        // The first address may hold a user and a password, which a redirect does not repeat.
        let mut address = if is_first_origin { self.url.clone() } else { url.clone() };
        address.set_path(url.path());
        address.set_query(url.query());
        let mut request = client.request(self.method.clone(), address).header(header::ACCEPT, self.accept);
        if let Some(token) = self.token.filter(|_| is_first_origin) {
            request = request.bearer_auth(token);
        }
        if self.first_byte > 0 {
            request = request.header(header::RANGE, format!("bytes={}-", self.first_byte));
        }
        request
    }
}

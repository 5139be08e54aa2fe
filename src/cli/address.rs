//! A host, with or without a port, as people type one.

use crate::serve::client::local_url;
use anyhow::{Context, Result, ensure};
use reqwest::Url;

#[derive(Clone)]
pub struct Address {
    pub host: String,
    pub port: Option<u16>,
}

impl Address {
    /// People paste a whole address, so a scheme and a route are dropped.
    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        ensure!(scheme.eq_ignore_ascii_case("http"), "the server speaks plain http");
        let authority = rest.split('/').next().unwrap_or_default();
        let is_bare_ipv6 = !authority.starts_with('[') && authority.matches(':').count() > 1;
        let (host, port) = match authority.rsplit_once(':').filter(|_| !is_bare_ipv6 && !authority.ends_with(']')) {
            Some((host, port)) => {
                (host, Some(port.parse().ok().filter(|&port| port > 0).context("it has a bad port")?))
            }
            None => (authority, None),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_plain = !host.contains(|letter: char| letter.is_control() || "@?#\\".contains(letter));
        ensure!(is_plain && Url::parse(&local_url(host, 1)).is_ok(), "it names no host");
        Ok(Self { host: host.to_owned(), port })
    }
}

//! Whether the hub may be asked, where, and with which token: all by the variables that its own clients read.

use crate::base::download::{self, Refused};
use crate::base::hint::hinted;
use crate::base::host;
use crate::base::progress::say;
use anyhow::{Result, anyhow};
use reqwest::Url;
use std::fs;
use std::path::PathBuf;

// Of each of these lists, the first variable that has a value counts.
const OFFLINE: [&str; 2] = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"];
const TOKEN: [&str; 2] = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"];
const CACHE: [&str; 2] = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"];
const NO_TOKEN: &str = "HF_HUB_DISABLE_IMPLICIT_TOKEN";

struct Token {
    secret: String,
    /// The variable or the file that holds it.
    place: String,
}

/// Only `resolve` addresses are used, which every mirror serves.
pub fn address(repo: &str, revision: &str, file: &str) -> Result<Url> {
    if let Some((switch, _)) = first_of(&OFFLINE).filter(|(switch, _)| is_set(switch)) {
        return Err(hinted(anyhow!("{switch} is set, so the hub is not asked for {file}"), format!("unset {switch}")));
    }
    let segments = repo.split('/').chain(["resolve", revision]).chain(file.split('/'));
    download::address("HF_ENDPOINT", "https://huggingface.co", segments)
}

/// Asks with the user's token, and then without it: the hub refuses a dead token even a public file.
pub fn with_token<T>(ask: impl Fn(Option<&str>) -> Result<T>) -> Result<T> {
    let Some(Token { secret, place }) = token() else { return ask(None) };
    match ask(Some(&secret)) {
        Err(error) if status(&error) == Some(401) => {
            say!("The hub refused the token in {place}; trying without it");
            ask(None)
        }
        outcome => outcome,
    }
}

/// The HTTP status that `error` came from.
pub fn status(error: &anyhow::Error) -> Option<u16> {
    error.chain().find_map(|cause| cause.downcast_ref::<Refused>()).map(|refused| refused.0.as_u16())
}

/// What to do if `error` is a matter of who asked.
pub fn remedy(error: &anyhow::Error, repo: &str) -> Option<String> {
    let identify = if is_set(NO_TOKEN) { format!("unset {NO_TOKEN}") } else { "set HF_TOKEN".to_owned() };
    match (status(error)?, token()) {
        (401 | 403, Some(Token { place, .. })) => {
            Some(format!("check that the token in {place} is valid and has access to {repo}"))
        }
        (401 | 403, None) => Some(format!("if {repo} is gated or private, request access on the hub, and {identify}")),
        (429, Some(_)) => Some("try later".to_owned()),
        (429, None) => Some(format!("{identify}, which raises the rate limit, or try later")),
        _ => None,
    }
}

pub fn cache() -> Option<PathBuf> {
    path_in(&CACHE).or_else(|| Some(hub_home()?.join("hub")))
}

fn hub_home() -> Option<PathBuf> {
    path_in(&["HF_HOME"]).or_else(|| Some(dirs::cache_dir()?.join("huggingface")))
}

/// A unit or an env file leaves `~` and `$HOME` as they are, and the hub's client expands them.
fn path_in(variables: &[&'static str]) -> Option<PathBuf> {
    let (_, path) = first_of(variables)?;
    Some(shellexpand::full_with_context_no_errors(&path, || host::variable("HOME"), host::variable).as_ref().into())
}

fn first_of(variables: &[&'static str]) -> Option<(&'static str, String)> {
    variables.iter().find_map(|&name| Some((name, host::variable(name)?)))
}

fn token() -> Option<Token> {
    if is_set(NO_TOKEN) {
        return None;
    }
    if let Some((variable, secret)) = first_of(&TOKEN) {
        return Some(Token { secret, place: variable.to_owned() });
    }
    let path = path_in(&["HF_TOKEN_PATH"]).or_else(|| Some(hub_home()?.join("token")))?;
    let secret = fs::read_to_string(&path).ok()?.trim_start_matches('\u{feff}').trim().to_owned();
    (!secret.is_empty()).then(|| Token { secret, place: path.display().to_string() })
}

fn is_set(switch: &str) -> bool {
    host::variable(switch).is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true"))
}

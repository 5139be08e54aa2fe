//! What each client must be told.

use super::capacity::Capacity;
use super::settings::Settings;
use anyhow::Result;
use serde_json::json;

/// The deadline of ambient's own reference setup. Its earlier versions ignore the variable.
const TIMEOUT_MS: &str = "15000";
/// The SDKs do not start without a key, and a server that has none ignores it.
const NO_KEY: &str = "none";
/// What Codex and opencode call this server.
const PROVIDER: &str = "ambient-engine";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ClientName {
    Ambient,
    Openai,
    Anthropic,
    Ollama,
    ClaudeCode,
    Codex,
    Opencode,
}

pub struct Endpoint {
    pub url: String,
    pub model: String,
    pub key: Option<String>,
}

impl ClientName {
    /// Only the agents ask for the capacity, which not every profile can tell.
    pub fn settings(self, endpoint: Endpoint, capacity: impl FnOnce() -> Result<Capacity>) -> Result<Settings> {
        Ok(match self {
            Self::Ambient => ambient(endpoint),
            Self::Openai => openai(endpoint),
            Self::Anthropic => anthropic(endpoint),
            Self::Ollama => ollama(endpoint),
            Self::ClaudeCode => claude_code(endpoint, &capacity()?),
            Self::Codex => codex(endpoint, &capacity()?),
            Self::Opencode => opencode(endpoint, &capacity()?),
        })
    }
}

fn or_none(key: Option<String>) -> String {
    key.unwrap_or_else(|| NO_KEY.to_owned())
}

fn ambient(Endpoint { url, model, key }: Endpoint) -> Settings {
    let mut variables = vec![
        ("AMBIENT_UNDERSTAND_URL", format!("{url}/v1/chat/completions")),
        ("AMBIENT_UNDERSTAND_MODEL", model),
        ("AMBIENT_UNDERSTAND_TIMEOUT_MS", TIMEOUT_MS.to_owned()),
    ];
    variables.extend(key.map(|key| ("AMBIENT_UNDERSTAND_API_KEY", key)));
    Settings::EnvFile(variables)
}

fn openai(Endpoint { url, model, key }: Endpoint) -> Settings {
    let url = format!("{url}/v1");
    Settings::Exports(vec![("OPENAI_BASE_URL", url), ("OPENAI_MODEL", model), ("OPENAI_API_KEY", or_none(key))])
}

fn anthropic(Endpoint { url, model, key }: Endpoint) -> Settings {
    Settings::Exports(vec![
        ("ANTHROPIC_BASE_URL", url),
        ("ANTHROPIC_MODEL", model),
        ("ANTHROPIC_API_KEY", or_none(key)),
    ])
}

fn ollama(Endpoint { url, model, key }: Endpoint) -> Settings {
    Settings::Exports(vec![("OLLAMA_HOST", url), ("OLLAMA_MODEL", model), ("OLLAMA_API_KEY", or_none(key))])
}

fn claude_code(Endpoint { url, model, key }: Endpoint, capacity: &Capacity) -> Settings {
    // A subagent may ask for a family by name, and would then assume that family's context.
    let models = [
        "ANTHROPIC_MODEL",
        "ANTHROPIC_DEFAULT_HAIKU_MODEL",
        "ANTHROPIC_DEFAULT_SONNET_MODEL",
        "ANTHROPIC_DEFAULT_OPUS_MODEL",
        "ANTHROPIC_DEFAULT_FABLE_MODEL",
    ];
    let mut variables = vec![("ANTHROPIC_BASE_URL", url), ("ANTHROPIC_AUTH_TOKEN", or_none(key))];
    variables.extend(models.map(|name| (name, model.clone())));
    variables.push(("CLAUDE_CODE_MAX_CONTEXT_TOKENS", capacity.context.to_string()));
    variables.push(("CLAUDE_CODE_MAX_OUTPUT_TOKENS", capacity.output.to_string()));
    Settings::Exports(variables)
}

fn codex(Endpoint { url, model, key }: Endpoint, capacity: &Capacity) -> Settings {
    let mut provider = json!({"name": PROVIDER, "base_url": format!("{url}/v1"), "wire_api": "responses"});
    if let Some(key) = key {
        provider["http_headers"] = json!({"Authorization": format!("Bearer {key}")});
    }
    Settings::Toml(json!({
        "model": model,
        "model_provider": PROVIDER,
        "model_context_window": capacity.context,
        // Its own threshold of nine tenths leaves no room for a long reply, and no error makes it compact.
        "model_auto_compact_token_limit": capacity.context - capacity.output,
        // That tool is run by OpenAI's servers.
        "web_search": "disabled",
        "model_providers": {PROVIDER: provider},
    }))
}

fn opencode(Endpoint { url, model, key }: Endpoint, capacity: &Capacity) -> Settings {
    let input: &[&str] = if capacity.sees_pictures { &["text", "image"] } else { &["text"] };
    let chosen = format!("{PROVIDER}/{model}");
    Settings::Opencode(json!({
        "model": chosen,
        // Titles would otherwise go to another provider that the user has set up.
        "small_model": chosen,
        "provider": {PROVIDER: {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": format!("{url}/v1"), "apiKey": or_none(key)},
            "models": {model: {
                "limit": {"context": capacity.context, "output": capacity.output},
                "modalities": {"input": input, "output": ["text"]},
            }},
        }},
    }))
}

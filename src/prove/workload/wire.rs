//! The two forms in which versions of ambient send a request.

use super::decision;
use serde::Serialize;
use serde_json::{Value, json};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Wire {
    Plain,
    /// It thinks, and sets no limit that llama-server reads.
    Streaming,
}

impl Wire {
    pub const BOTH: [Self; 2] = [Self::Plain, Self::Streaming];
    pub const THINKING_BUDGET: usize = 220;

    /// For the last byte. The streaming client's is a setting; this is its reference value.
    pub fn deadline(self) -> Duration {
        Duration::from_secs(if self == Self::Plain { 8 } else { 15 })
    }

    /// Every field but `model` and `messages`.
    pub fn fields(self) -> Value {
        let shared = json!({
            "tools": [decision::tool()], "temperature": 0.7, "top_p": 0.8, "top_k": 20, "presence_penalty": 1.5,
        });
        let own = match self {
            Self::Plain => json!({"max_tokens": 4096, "chat_template_kwargs": {"enable_thinking": false}}),
            Self::Streaming => streamed(json!({
                "chat_template_kwargs": {"enable_thinking": true, "reasoning_effort": "low"},
                "custom_params": {"thinking_budget": Self::THINKING_BUDGET},
            })),
        };
        merged(shared, own)
    }
}

pub fn streamed(fields: Value) -> Value {
    merged(fields, json!({"stream": true, "stream_options": {"include_usage": true}}))
}

/// Two objects as one; `upper` wins.
pub fn merged(mut lower: Value, upper: Value) -> Value {
    if let (Some(lower), Value::Object(upper)) = (lower.as_object_mut(), upper) {
        lower.extend(upper);
    }
    lower
}

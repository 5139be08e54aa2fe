//! Greedy stories in both of ambient's languages, whose words lie far apart in the vocabulary.

use crate::prove::bench::Decoding;
use crate::prove::bench::pace::REPLY_TOKENS;
use crate::prove::workload::{Endpoint, streamed};
use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

const STORIES: [(&str, [&str; 2]); 2] = [
    ("Chinese", ["请用中文讲一个很长的故事，说的是一家人在雨天搬家。", "请用中文详细说说，怎样给四个人做一顿晚饭。"]),
    (
        "English",
        [
            "Tell a long story in English about a family that moves house in the rain.",
            "Explain at length, in English, how to cook dinner for four.",
        ],
    ),
];

#[derive(Clone, Debug, Serialize)]
pub struct Prose {
    pub language: &'static str,
    pub decoding: Decoding,
}

impl Prose {
    /// The languages take turns, so each story starts as after a change of language.
    pub(super) fn measure(endpoint: &Endpoint, size: u64) -> Result<Vec<Self>> {
        let mut replies = STORIES.map(|_| Vec::new());
        for story in 0..2 {
            for ((_, requests), replies) in STORIES.iter().zip(&mut replies) {
                replies.push(endpoint.require(&streamed(json!({
                    "messages": [{"role": "user", "content": requests[story]}],
                    "temperature": 0,
                    "max_tokens": (size / 128).max(8),
                    "chat_template_kwargs": {"enable_thinking": false},
                })))?);
            }
        }
        let measured = STORIES.iter().zip(&replies).map(|(&(language, _), replies)| {
            let decoding = Decoding::of(replies).with_context(|| format!("its replies in {language} are empty"))?;
            Ok(Self { language, decoding })
        });
        measured.collect()
    }

    pub(super) fn reply_ms(&self) -> f64 {
        1000.0 * REPLY_TOKENS / self.decoding.tokens_per_second
    }
}

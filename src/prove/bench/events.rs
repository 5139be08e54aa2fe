//! A replay, summed up by event.

use super::Spread;
use crate::prove::workload::decision;
use crate::prove::workload::replay::{Call, Event};
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug, Serialize)]
pub struct EventSummary {
    pub event: Event,
    pub calls: usize,
    pub deadline_misses: usize,
    /// Calls whose rows ambient would keep.
    pub valid_calls: usize,
    /// Those of them whose action it would keep too.
    pub valid_actions: usize,
    pub total_ms: Option<Spread>,
    pub first_token_ms: Option<Spread>,
    pub prompt_tokens: Option<Spread>,
    pub processed_tokens: Option<Spread>,
}

pub fn summarise(calls: &[Call], deadline: Duration) -> Vec<EventSummary> {
    let mut by_event = BTreeMap::<_, Vec<_>>::new();
    calls.iter().for_each(|call| by_event.entry(call.event).or_default().push(&call.reply));
    let summaries = by_event.into_iter().map(|(event, replies)| {
        let decisions: Vec<_> = replies.iter().filter_map(|reply| decision::read(reply).ok()).collect();
        EventSummary {
            event,
            calls: replies.len(),
            deadline_misses: replies.iter().filter(|reply| reply.total_ms > deadline.as_millis() as f64).count(),
            valid_calls: decisions.len(),
            valid_actions: decisions.iter().filter(|decision| decision.action_fault.is_none()).count(),
            total_ms: Spread::of(replies.iter().map(|reply| reply.total_ms)),
            first_token_ms: Spread::of(replies.iter().filter_map(|reply| reply.first_token_ms)),
            prompt_tokens: Spread::of(replies.iter().filter_map(|reply| Some(reply.prompt_tokens? as f64))),
            processed_tokens: Spread::of(replies.iter().filter_map(|reply| Some(reply.processed_tokens()? as f64))),
        }
    });
    summaries.collect()
}

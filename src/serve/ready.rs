//! Ready means loaded, warmed, drafting, and one request answered.

use super::client::{Client, local_url};
use super::port;
use crate::base::hint::Hint;
use crate::base::progress::say;
use crate::setup::Setup;
use crate::setup::placement::Placement;
use crate::setup::profile::Purpose;
use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use std::time::{Duration, Instant};

pub const LOAD_WITHIN: Duration = Duration::from_secs(600);
const ANSWER_WITHIN: Duration = Duration::from_secs(300);
const WARM_UP_TOKENS: u64 = 32;
const WARM_UP_SENTENCE: &str = "Count from one to twenty in words. ";
const FAILED: &str = "the server loaded, but failed its first request";
/// A working drafter has about half its tokens accepted, and one that misses the rotation about 2%.
const SUSPECT_ACCEPTANCE: f64 = 0.05;

/// A server that has answered.
pub struct Ready {
    /// Holds the URL, as in `http://127.0.0.1:8080`, and the key.
    pub client: Client,
    /// The id that `/v1/models` lists.
    pub model: String,
    pub drafted: u64,
    pub accepted: u64,
    pub seconds_per_prompt_token: f64,
}

/// Waits for the server in process group `group` to load, and puts one request through it.
pub fn try_out(
    setup: &Setup,
    placement: &Placement,
    key: Option<String>,
    group: u32,
    mut is_abandoned: impl FnMut() -> bool,
) -> Result<Ready> {
    let (profile, passed) = (&setup.profile, setup.passed());
    let client = Client::new(&local_url(&profile.host, profile.port), key)?;
    let deadline = Instant::now() + LOAD_WITHIN;
    while !client.get("/health", Duration::from_secs(5)).is_ok_and(|answer| answer.status == 200) {
        let may_wait = Instant::now() < deadline && !is_abandoned();
        ensure!(may_wait, "the server did not load within {} s", LOAD_WITHIN.as_secs());
        std::thread::sleep(Duration::from_millis(100));
    }
    port::require_held_by(profile.port, group)?;
    if passed.purpose() == Purpose::Embedding {
        client.post("/embedding", &json!({"content": WARM_UP_SENTENCE}), ANSWER_WITHIN).context(FAILED)?;
    }
    // There is no telling what a model of the server's own finding can do, and a router loads none until asked.
    if passed.purpose() != Purpose::Chat {
        let model = client.model()?.unwrap_or("no model yet".to_owned());
        return Ok(Ready { client, model, drafted: 0, accepted: 0, seconds_per_prompt_token: 0.0 });
    }

    // On a GPU a full micro-batch makes the scratch buffers appear now, not in the first real request.
    let wide = profile.ubatch.min(profile.context_total() / profile.slots / 8) as usize;
    // A sentence is about ten tokens.
    let prompt = WARM_UP_SENTENCE.repeat(if *placement == Placement::Cpu { 1 } else { (wide / 10).max(1) });
    let request = json!({
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": WARM_UP_TOKENS,
        "temperature": 0,
        // Newer servers refuse to ignore the end of a reply that follows a grammar.
        "ignore_eos": !passed.constrains_replies(),
    });
    let reply = client.post("/v1/chat/completions", &request, ANSWER_WITHIN).context(FAILED)?;
    let generated = reply["usage"]["completion_tokens"].as_u64().unwrap_or(0);
    ensure!(generated > 0, "the server loaded, but its first reply is empty");

    if setup.is_for_vulkan() && *placement != Placement::Cpu {
        rehearse(&client, wide).context(FAILED)?;
    }

    let timings = &reply["timings"];
    let count = |name: &str| timings[name].as_u64().unwrap_or(0);
    let (drafted, accepted) = (count("draft_n"), count("draft_n_accepted"));
    let must_draft = setup.models.speculation.as_ref().is_some_and(|types| types.contains("draft-"))
        && profile.draft_min_probability.unwrap_or(0.0) == 0.0
        && profile.draft_max >= profile.draft_min.unwrap_or(0).max(1);
    // An engine that reports on its drafts has a drafter, and may have judged that it does not pay.
    let has_planner = || client.report(ANSWER_WITHIN).is_ok_and(|report| report.is_some_and(|it| it.drafts.is_some()));
    if must_draft && drafted == 0 && !has_planner() {
        return Err(anyhow!("the server answers, but drafts nothing"))
            .hint("its log above says why speculation is off; speculation = \"none\" runs without it");
    }
    if (accepted as f64) < SUSPECT_ACCEPTANCE * drafted as f64 {
        say!("warning: {accepted} of {drafted} drafted tokens were accepted, which slows the server down");
        say!("hint: use the drafter made for this model, or set speculation to none");
    }
    let model = reply["model"].as_str().unwrap_or_default().to_owned();
    let seconds_per_prompt_token = timings["prompt_per_token_ms"].as_f64().unwrap_or(0.0) / 1000.0;
    Ok(Ready { client, model, drafted, accepted, seconds_per_prompt_token })
}

/// llama.cpp compiles each of its shaders at first use, and has others for other numbers of tokens. That can take
/// seconds, which a request with a deadline does not have.
fn rehearse(client: &Client, widest: usize) -> Result<()> {
    for tokens in (1..=10).chain([16, 24, 48, 66, 100, 160, 200, 300]).filter(|&tokens| tokens <= widest) {
        let request = json!({"prompt": vec![tokens; tokens], "n_predict": 6, "temperature": 0, "cache_prompt": false});
        client.post("/completion", &request, ANSWER_WITHIN)?;
    }
    Ok(())
}

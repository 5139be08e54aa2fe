//! What a model cannot get wrong unless the build misreads it.

use super::check::Check;
use crate::base::home::Home;
use crate::model::gguf::SplitName;
use crate::prove::bench::Contender;
use crate::prove::workload::Endpoint;
use crate::serve::reply::start_of;
use crate::setup::{Model, Request};
use anyhow::Result;
use serde_json::json;

pub(super) const NAME: &str = "known answers";
pub(super) const PUBLISHED: &str = "Ternary-Bonsai-2";
/// It is long enough for the kernels that read prompts, and the later questions resume from its checkpoint.
const INSTRUCTIONS: &str = "You are taking a short quiz on general knowledge. The questions are about places, numbers \
    and the calendar, and each has one plain answer that a schoolchild would know. Some are asked in English and some in \
    Chinese, and you reply in the language of the question. Give the answer alone, as briefly as you can. Do not repeat \
    the question, do not explain how you know, and do not add a greeting or an offer of further help.";
const QUESTIONS: [(&str, &str); 4] = [
    ("What is the capital of France? Answer with one word.", "paris"),
    ("What is 12 times 12? Answer with digits only.", "144"),
    ("Which day comes after Monday? Answer with one word.", "tuesday"),
    ("中国的首都是哪座城市？只回答城市的名字。", "北京"),
];

/// "The capital of Japan is", and how PrismML's fork goes on with Bonsai 2 27B, as cool-japan/oxibonsai publishes it.
const JAPAN_FILES: [&str; 2] = ["Ternary-Bonsai-2-27B-PTQ1_0.gguf", "Ternary-Bonsai-2-27B-PQ2_0.gguf"];
const JAPAN_PROMPT: [u64; 5] = [760, 6511, 314, 6124, 369];
const JAPAN_TOKENS: [(u64, f64); 9] = [
    (25358, -0.412),
    (13, -0.341),
    (198, -1.311),
    (760, -0.696),
    (6511, -0.363),
    (314, -0.028),
    (9338, -1.200),
    (369, -0.013),
    (11751, -0.033),
];
/// In nats. Two correct backends differ by up to 0.06, and by 0.2 at a near tie.
const ROUNDING: f64 = 0.5;
/// Real weights have the odd token that rounding alone moves further.
const FAR_TOKENS: usize = 1;
const RIVALS: usize = 20;

pub(super) struct Answers {
    has_quiz: bool,
    continuation: Option<Continuation>,
}

/// A greedy text, with the log-probability of each token.
struct Continuation {
    source: String,
    prompt: Vec<u64>,
    tokens: Vec<(u64, f64)>,
}

impl Answers {
    /// `None` for a file that does not bear a published model's name.
    pub fn published(model: &Model) -> Option<Self> {
        let whole = SplitName::of(&model.name).map_or(model.name.clone(), |split| format!("{}.gguf", split.stem));
        let continuation = JAPAN_FILES.contains(&&*whole).then(|| Continuation {
            source: "the published one".to_owned(),
            prompt: JAPAN_PROMPT.into(),
            tokens: JAPAN_TOKENS.into(),
        });
        model.name.starts_with(PUBLISHED).then_some(Self { has_quiz: true, continuation })
    }

    /// What the build with this `id`, which `request` runs, says of a model that nobody has published answers for.
    pub fn of_build(home: &Home, request: &Request, id: &str) -> Result<Self> {
        Contender::local(home, &request.clone().unadorned())?.serve(|endpoint| {
            let (prompt, mut tokens) = (endpoint.tokenise(INSTRUCTIONS)?, Vec::new());
            let mut text = prompt.clone();
            for _ in JAPAN_TOKENS {
                let Some(&likeliest) = endpoint.likeliest_after(&text, RIVALS)?.first() else { break };
                text.push(likeliest.0);
                tokens.push(likeliest);
            }
            let continuation = Continuation { source: format!("that of {id}"), prompt, tokens };
            Ok(Self { has_quiz: false, continuation: Some(continuation) })
        })
    }

    /// The error is the machine's or the profile's. A server that dies fails the check.
    pub fn check(&self, home: &Home, request: &Request) -> Result<Check> {
        let mut server = Contender::local(home, &request.clone().unadorned())?;
        Ok(match server.serve(|endpoint| self.first_mistake(endpoint)) {
            Ok(None) => Check::that(NAME, true, "all are right"),
            Ok(Some(mistake)) => Check::that(NAME, false, mistake),
            Err(error) => Check::that(NAME, false, format!("{error:#}")),
        })
    }

    fn first_mistake(&self, endpoint: &Endpoint) -> Result<Option<String>> {
        for (question, answer) in QUESTIONS.iter().filter(|_| self.has_quiz) {
            let reply = endpoint.require(&json!({
                "messages": [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}],
                "temperature": 0,
                "presence_penalty": 0,
                "max_tokens": 48,
                "chat_template_kwargs": {"enable_thinking": false},
            }))?;
            if !reply.content.to_lowercase().contains(answer) {
                return Ok(Some(format!("to {question:?} it said {:?}", start_of(&reply.content))));
            }
        }
        let Some(continuation) = &self.continuation else { return Ok(None) };
        Ok(continuation.mistake_in(&continuation.scores(endpoint)?))
    }
}

impl Continuation {
    /// The server is given the known tokens and not its own, so a near tie cannot lead it astray.
    fn scores(&self, endpoint: &Endpoint) -> Result<Vec<Option<f64>>> {
        let mut text = self.prompt.clone();
        let score = |&(token, _): &(u64, f64)| {
            let rivals = endpoint.likeliest_after(&text, RIVALS)?;
            text.push(token);
            Ok(rivals.into_iter().find(|rival| rival.0 == token).map(|rival| rival.1))
        };
        self.tokens.iter().map(score).collect()
    }

    /// A score is `None` where the token was not among the likeliest.
    fn mistake_in(&self, scores: &[Option<f64>]) -> Option<String> {
        let is_far =
            |(known, score): &(&(u64, f64), &Option<f64>)| score.is_none_or(|it| (it - known.1).abs() > ROUNDING);
        if self.tokens.iter().zip(scores).filter(is_far).count() <= FAR_TOKENS && !scores.contains(&None) {
            return None;
        }
        let shown = |score: Option<f64>| score.map_or("unlikely".to_owned(), |score| format!("{score:.2}"));
        let found: Vec<_> = scores.iter().copied().map(shown).collect();
        let known: Vec<_> = self.tokens.iter().map(|token| shown(Some(token.1))).collect();
        let (found, known, source) = (found.join(", "), known.join(", "), &self.source);
        Some(format!("it gives a text the log-probabilities {found}, where {source} has {known}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_and_one_far_token_are_borne_but_not_two_nor_one_that_is_unlikely() {
        let japan = Continuation { source: String::new(), prompt: Vec::new(), tokens: JAPAN_TOKENS.into() };
        let passes = |shifts: &[Option<f64>]| {
            let shifts = shifts.iter().copied().chain(std::iter::repeat(Some(0.2)));
            let scores: Vec<_> = JAPAN_TOKENS.iter().zip(shifts).map(|(token, shift)| Some(token.1 - shift?)).collect();
            japan.mistake_in(&scores).is_none()
        };
        assert!(passes(&[]) && passes(&[Some(2.9)]));
        assert!(!passes(&[Some(0.6), Some(0.6)]) && !passes(&[None]));
    }
}

//! Questions that the published weights cannot get wrong unless they are misread.

use super::check::Check;
use crate::bench::Contender;
use crate::judge::decision::start_of;
use anyhow::Result;
use serde_json::json;

const NAME: &str = "known answers";
const PUBLISHED: &str = "Ternary-Bonsai-2";
const QUESTIONS: [(&str, &str); 4] = [
    ("What is the capital of France? Answer with one word.", "paris"),
    ("What is 12 times 12? Answer with digits only.", "144"),
    ("Which day comes after Monday? Answer with one word.", "tuesday"),
    ("中国的首都是哪座城市？只回答城市的名字。", "北京"),
];

pub fn check(server: &mut Contender) -> Result<Check> {
    let identity = server.identity();
    if identity.synthetic {
        return Ok(Check::skipped(NAME, "a synthetic model knows nothing"));
    }
    if !identity.model.starts_with(PUBLISHED) {
        return Ok(Check::skipped(NAME, format!("they are asked only of files named {PUBLISHED}...")));
    }
    server.serve(|endpoint| {
        for (question, answer) in QUESTIONS {
            let reply = endpoint.require(&json!({
                "messages": [{"role": "user", "content": question}],
                "temperature": 0,
                "max_tokens": 48,
                "chat_template_kwargs": {"enable_thinking": false},
            }))?;
            if !reply.content.to_lowercase().contains(answer) {
                return Ok(Check::that(NAME, false, format!("to {question:?} it said {:?}", start_of(&reply.content))));
            }
        }
        Ok(Check::that(NAME, true, format!("all {} are right", QUESTIONS.len())))
    })
}

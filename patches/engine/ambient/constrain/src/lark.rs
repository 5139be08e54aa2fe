//! Writes grammars in llguidance's dialect of Lark.

use crate::vocabulary::BYTES;
use anyhow::{Result, anyhow};
use llguidance::Matcher;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::OnceLock;

/// A model that may write any amount of space can get stuck in it.
pub const SPACE: &str = r"[ \n\t\r]{1,64}";
pub const ANY_TEXT: &str = "/(?s:.*)/";

#[derive(Default)]
pub struct Lark {
    text: String,
    names: HashMap<String, String>,
}

impl Lark {
    /// The name of a rule with this body.
    pub fn rule(&mut self, body: String) -> String {
        self.define("rule", body)
    }

    /// The same for a body that is a regular expression, and may use `&` and `~`.
    pub fn terminal(&mut self, body: String) -> String {
        self.define("TERMINAL", body)
    }

    /// A rule with 64 bits of state, whose body is written once its name is known.
    pub fn rule_with_state(&mut self, body: impl FnOnce(&str) -> String) -> String {
        let name = format!("state{}", self.text.len());
        self.text += &format!("{name}::_ : {}\n", body(&name));
        format!("{name}::0x0")
    }

    /// The JSON texts that fit a schema.
    pub fn json(&mut self, mut schema: Value) -> String {
        schema["x-guidance"] = json!({"whitespace_pattern": SPACE, "json_allow_general_unicode_escapes": true});
        self.rule(format!("%json {schema}"))
    }

    pub fn starting_with(self, body: &str) -> String {
        format!("start: {body}\n{}", self.text)
    }

    fn define(&mut self, kind: &str, body: String) -> String {
        let number = self.names.len();
        let name = self.names.entry(body).or_insert_with_key(|body| {
            self.text += &format!("{kind}{number}: {body}\n");
            format!("{kind}{number}")
        });
        name.clone()
    }
}

pub fn literal(text: &str) -> String {
    // Lark's strings are JSON's, less this one character.
    Value::from(text).to_string().replace('\x7f', r"\u007f")
}

/// A grammar that only judges whole texts. It is compiled when it is first needed.
#[derive(Serialize, Deserialize)]
pub struct Language {
    lark: String,
    #[serde(skip)]
    compiled: OnceLock<Option<Box<Matcher>>>,
}

impl Language {
    pub fn new(start: impl FnOnce(&mut Lark) -> Result<String>) -> Result<Self> {
        let mut lark = Lark::default();
        let start = start(&mut lark)?;
        let lark = lark.starting_with(&start);
        Ok(Self { compiled: Some(Box::new(BYTES.compile(&lark)?)).into(), lark })
    }

    /// Fails if it has no text at all.
    pub fn can_start(self) -> Result<()> {
        let mut matcher = self.compiled.into_inner().flatten().expect("a new language is compiled");
        matcher.compute_mask().map(drop).map_err(|_| anyhow!("no value fits it"))
    }

    pub fn contains(&self, text: &str) -> bool {
        let compiled = self.compiled.get_or_init(|| BYTES.compile(&self.lark).ok().map(Box::new));
        let mut tokens: Vec<_> = text.bytes().map(u32::from).collect();
        tokens.push(BYTES.trie().eos_token());
        compiled.as_ref().is_some_and(|it| it.deep_clone().validate_tokens(&tokens).is_ok_and(|n| n == tokens.len()))
    }
}

//! From what a reply must be to a grammar for it.

use crate::arguments::{Branch, NAME_END, arguments};
use crate::lark::{ANY_TEXT, Language, Lark, SPACE, literal};
use crate::schema::{Schema, Unheld, fit};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const CALL_START: &str = "<tool_call>";
pub const FUNCTION_START: &str = "<function=";
pub const CALL_END: &str = "</function>\n</tool_call>";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Demand {
    /// A raw grammar, which then is the whole demand. It starts at the first of its triggers, if it has any.
    pub grammar: Option<String>,
    pub triggers: Vec<String>,
    pub format: Option<Value>,
    /// Those that may be called.
    pub tools: Vec<Tool>,
    pub must_call: bool,
    pub may_call_again: bool,
    /// The tags around a thought, and whether the model may open one that the prompt has not.
    pub thought: Option<[String; 2]>,
    pub may_start_thought: bool,
    /// Whether a thought is returned apart from the answer.
    pub parts_thought: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub parameters: Value,
    pub is_strict: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Design {
    pub lark: String,
    /// A reply is free until it has one of these, which the grammar then starts with.
    pub triggers: Vec<String>,
    pub tools: Vec<(String, Vec<Branch>)>,
    /// The places in tools' schemas that are not enforced, each after its tool's name.
    pub unheld: Vec<String>,
}

impl Demand {
    /// With `is_outline`, a tool that is not strict gets any parameters.
    pub fn design(&self, is_outline: bool) -> Result<Design> {
        let (mut design, mut lark, mut answers) = (Design::default(), Lark::default(), Vec::new());
        if let Some(format) = &self.format {
            let (schema, unheld) =
                fit(format, |schema| Language::new(|lark| Ok(lark.json(schema.document())))?.can_start());
            refuse("the format", &unheld)?;
            answers.extend((!self.must_call).then(|| lark.json(schema.document())));
        }
        let mut functions = Vec::new();
        for tool in &self.tools {
            let (rule, branches) = arguments(&tool.fitted(is_outline, &mut design.unheld)?, &mut lark)?;
            functions.push(format!("{} {rule}", literal(&format!("{FUNCTION_START}{}{NAME_END}", tool.name))));
            design.tools.push((tool.name.clone(), branches));
        }
        let space = format!("/{SPACE}/?");
        if !functions.is_empty() {
            let function = lark.rule(format!("({}) {}", functions.join(" | "), literal(CALL_END)));
            let start = literal(&format!("{CALL_START}\n"));
            let further = if self.may_call_again { format!("({start} {function} {space})*") } else { String::new() };
            // Qwen sometimes leaves out the first tag.
            answers.push(format!("{start}? {function} {space} {further}"));
        }
        if self.format.is_none() {
            let by_name = self.tools.iter().map(|tool| format!("{FUNCTION_START}{}>", tool.name));
            design.triggers = [CALL_START.to_owned()].into_iter().chain(by_name).collect();
        }
        let mut start = format!("{space} ({})", answers.join(" | "));
        if let Some([open, close]) = self.thought.as_ref().filter(|_| self.may_start_thought && self.format.is_some()) {
            let (open, close) = (literal(open), literal(close));
            let thought = lark.terminal(format!("({open} {ANY_TEXT} {close}) & ~({ANY_TEXT} {close} /(?s:.+)/)"));
            start = format!("({space} {thought})? {start}");
        }
        design.lark = lark.starting_with(&start);
        Ok(design)
    }
}

impl Tool {
    fn fitted(&self, is_outline: bool, reported: &mut Vec<String>) -> Result<Schema> {
        // APIs take an empty schema for a tool without parameters.
        let none = json!({"properties": {}});
        let parameters =
            if self.parameters.is_null() || self.parameters == json!({}) { &none } else { &self.parameters };
        let (schema, unheld) = match is_outline && !self.is_strict {
            true => (Schema::of_anything(), vec![Unheld { place: "#".into(), why: String::new() }]),
            false => fit(parameters, |schema| Language::new(|lark| Ok(arguments(schema, lark)?.0)).map(drop)),
        };
        if self.is_strict {
            refuse(&format!("the strict tool {}", Value::from(&*self.name)), &unheld)?;
        }
        reported.extend(unheld.iter().map(|it| format!("{}{}", self.name, it.place)));
        Ok(schema)
    }
}

fn refuse(what: &str, unheld: &[Unheld]) -> Result<()> {
    match unheld.first() {
        Some(Unheld { place, why }) => {
            bail!("{what} cannot be enforced at {place}: {why}. Change or remove that keyword")
        }
        None => Ok(()),
    }
}

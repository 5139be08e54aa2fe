//! Reads a reply that has followed its grammar into a thought, an answer and calls.
//!
//! It is read again as it grows, and each part of one reading starts the same part of the next.

use crate::arguments::{Branch, NAME_END, NAME_START, Typing, VALUE_END};
use crate::design::{CALL_END, CALL_START, FUNCTION_START};
use crate::library::Plan;
use serde_json::Value;

#[derive(Default)]
pub struct Reply<'a> {
    pub thought: &'a str,
    pub answer: &'a str,
    /// Each tool's name, and its arguments as JSON.
    pub calls: Vec<(&'a str, String)>,
}

pub fn read<'a>(plan: &'a Plan, text: &'a str, is_growing: bool) -> Reply<'a> {
    let (mut reply, tools) = (Reply::default(), &plan.design.tools);
    let mut rest = text.trim_start();
    if let Some([open, close]) = &plan.thought {
        if is_growing && open.starts_with(rest) {
            return reply;
        }
        if let Some(inside) = rest.strip_prefix(open) {
            let ends = [close, CALL_START];
            let (thought, after) = split(inside, &ends[..if tools.is_empty() { 1 } else { 2 }], is_growing);
            reply.thought = thought.trim_start();
            rest = after.strip_prefix(close).unwrap_or(after).trim_start();
            if after.is_empty() || !after.starts_with(close) && !after.starts_with(CALL_START) {
                rest = &after[..0];
            }
        }
    }
    let triggers: Vec<_> = plan.design.triggers.iter().map(String::as_str).collect();
    // Beside a format, a reply is either JSON or calls.
    (reply.answer, rest) = if triggers.is_empty() && rest.starts_with('<') {
        rest.split_at(0)
    } else {
        split(rest, &triggers, is_growing)
    };
    if !plan.parts_thought {
        let end = reply.answer.as_ptr().addr() + reply.answer.len() - text.as_ptr().addr();
        (reply.thought, reply.answer) = ("", &text[..end]);
    }
    while let Some((_, function)) = rest.split_once(FUNCTION_START) {
        let Some((name, branches, arguments)) = named(tools, function) else { break };
        let readings: Vec<_> = branches.iter().filter_map(|branch| Reading::of(branch, arguments)).collect();
        let is_whole = |it: &&Reading| {
            it.length.is_some_and(|end| it.branch.text.as_ref().is_none_or(|all| all.contains(&arguments[..end])))
        };
        if let Some(Reading { json, length: Some(length), .. }) = readings.iter().find(is_whole) {
            reply.calls.push((name, format!("{json}}}")));
            rest = &arguments[*length..];
        } else {
            let agreed = readings.iter().map(|it| it.json.as_str()).reduce(common_start);
            reply.calls.push((name, agreed.unwrap_or("{").to_owned()));
            break;
        }
    }
    reply
}

/// Cuts before the first of the tags. While the text grows, an end that may become one is cut off too.
fn split<'a>(text: &'a str, tags: &[&str], is_growing: bool) -> (&'a str, &'a str) {
    let starts_tag = |rest: &str| tags.iter().any(|tag| rest.starts_with(tag) || (is_growing && tag.starts_with(rest)));
    let mut firsts: Vec<_> = tags.iter().filter_map(|tag| tag.chars().next()).collect();
    firsts.dedup();
    let cut = text.match_indices(&firsts[..]).map(|(at, _)| at).find(|&at| starts_tag(&text[at..]));
    text.split_at(cut.unwrap_or(text.len()))
}

/// The entry whose name the text starts with, and the text after that tag.
fn named<'a, T>(entries: &'a [(String, T)], text: &'a str) -> Option<(&'a str, &'a T, &'a str)> {
    entries.iter().find_map(|(name, it)| Some((name.as_str(), it, text.strip_prefix(name)?.strip_prefix(NAME_END)?)))
}

fn common_start<'a>(one: &'a str, other: &'a str) -> &'a str {
    let same = one.chars().zip(other.chars()).take_while(|(left, right)| left == right);
    &one[..same.map(|(letter, _)| letter.len_utf8()).sum()]
}

/// A call's arguments, if they are this branch's.
struct Reading<'a> {
    branch: &'a Branch,
    /// Without the closing brace.
    json: String,
    /// Of their text, once it has ended.
    length: Option<usize>,
}

impl<'a> Reading<'a> {
    fn of(branch: &'a Branch, text: &'a str) -> Option<Self> {
        let (mut json, mut rest) = ("{".to_owned(), text);
        while let Some(tag) = rest.strip_prefix(NAME_START) {
            let (name, typing, after_tag) = match (named(&branch.declared, tag), tag.split_once(NAME_END)) {
                (Some(declared), _) => declared,
                (None, Some((name, after))) => {
                    (name, &branch.others.iter().find(|(names, _)| names.contains(name))?.1, after)
                }
                (None, None) => break,
            };
            let (value, after) = split(after_tag, &[VALUE_END], true);
            let closed = after.strip_prefix(VALUE_END);
            json += &format!("{}{}:", if json.len() > 1 { "," } else { "" }, Value::from(name));
            json += &typed(value, typing, closed.is_some());
            rest = closed.unwrap_or_default();
        }
        let length = rest.starts_with(CALL_END.lines().next()?).then(|| text.len() - rest.len());
        Some(Self { branch, json, length })
    }
}

fn typed(text: &str, typing: &Typing, is_closed: bool) -> String {
    match typing {
        Typing::Json => text.trim().into(),
        Typing::Either(json, _) if is_closed && json.contains(&format!("{text}{VALUE_END}")) => text.trim().into(),
        Typing::Either(_, types) if !is_closed && types.iter().any(|it| may_become(text.trim(), it)) => String::new(),
        _ => {
            let mut quoted = Value::from(text).to_string();
            quoted.truncate(quoted.len() - usize::from(!is_closed));
            quoted
        }
    }
}

fn may_become(text: &str, json_type: &str) -> bool {
    match json_type {
        "null" => "null".starts_with(text),
        "boolean" => "true".starts_with(text) || "false".starts_with(text),
        "array" => text.is_empty() || text.starts_with('['),
        "object" => text.is_empty() || text.starts_with('{'),
        _ => text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)),
    }
}

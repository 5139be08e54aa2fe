//! A tool's arguments as Qwen writes them: each between tags, in any order, a string bare and anything else as JSON.

use crate::bare_strings::{self, listed_values, searching_for};
use crate::lark::{ANY_TEXT, Language, Lark, literal};
use crate::schema::Schema;
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const NAME_START: &str = "<parameter=";
pub const NAME_END: &str = ">\n";
pub const VALUE_END: &str = "\n</parameter>\n";

const TYPES: [&str; 7] = ["string", "null", "boolean", "integer", "number", "array", "object"];
const MOST_BRANCHES: usize = 256;
const MOST_CHOICES_OF_VALUE: usize = 4096;
const LONGEST_CHAIN: usize = 64;
/// The bits of a rule's state.
const TRACKED_PARAMETERS: usize = 64;

/// One of the objects that a tool's schema allows.
#[derive(Serialize, Deserialize)]
pub struct Branch {
    pub declared: Vec<(String, Typing)>,
    /// The kinds of further parameters, each with its names.
    pub others: Vec<(Language, Typing)>,
    /// Its whole text, where the tool has several branches.
    pub text: Option<Language>,
}

/// How a parameter's text becomes a value.
#[derive(Serialize, Deserialize)]
pub enum Typing {
    String,
    Json,
    /// As JSON if the text and its end are in the language, whose values have these types.
    Either(Language, Vec<String>),
}

/// The rule for all arguments of a call, and how to read them.
pub fn arguments(schema: &Schema, lark: &mut Lark) -> Result<(String, Vec<Branch>)> {
    let mut objects = choices(schema, &[schema.root()], MOST_BRANCHES, 0)?;
    objects.retain(|all_of| types_of(all_of).contains(&"object"));
    let (mut rules, mut branches) = (Vec::new(), Vec::new());
    for all_of in &objects {
        let written = |lark: &mut Lark| object(schema, all_of, objects.len() > 1, lark);
        let Some((rule, mut branch)) = written(lark)? else { continue };
        if objects.len() > 1 {
            branch.text = Some(Language::new(|lark| Ok(written(lark)?.expect("it was before").0))?);
        }
        rules.push(rule);
        branches.push(branch);
    }
    ensure!(!rules.is_empty(), "no object fits it");
    Ok((lark.rule(rules.join(" | ")), branches))
}

/// Multiplies out references and combinators. A value fits if it fits all the plain keywords of one choice.
fn choices<'a>(schema: &'a Schema, all_of: &[&'a Value], most: usize, depth: usize) -> Result<Vec<Vec<&'a Value>>> {
    ensure!(depth < LONGEST_CHAIN, "it refers to itself");
    let mut found = vec![Vec::new()];
    for &part in all_of {
        let list = |keyword| part[keyword].as_array().map(|it| it.iter().collect::<Vec<_>>());
        let inner: Vec<_> = schema.target(part).into_iter().chain(list("allOf").unwrap_or_default()).collect();
        let mut factors = vec![if *part == false { Vec::new() } else { vec![vec![part]] }];
        if !inner.is_empty() {
            factors.push(choices(schema, &inner, most, depth + 1)?);
        }
        for any_of in ["anyOf", "oneOf"].into_iter().filter_map(list) {
            let each = any_of.into_iter().map(|one| choices(schema, &[one], most, depth + 1));
            factors.push(each.collect::<Result<Vec<_>>>()?.concat());
        }
        for factor in factors {
            ensure!(found.len() * factor.len() <= most, "it has more than {most} combinations");
            found = found.iter().flat_map(|left| factor.iter().map(|right| [&left[..], right].concat())).collect();
        }
    }
    Ok(found)
}

fn types_of(all_of: &[&Value]) -> Vec<&'static str> {
    let has_type = |value: &Value, name: &str| match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => {
            name == "number" || (name == "integer" && number.as_f64().is_some_and(|it| it.fract() == 0.0))
        }
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    };
    let allows = |schema: &Value, name: &str| {
        let covers = |named: &Value| *named == name || (*named == "number" && name == "integer");
        let named = &schema["type"];
        (named.is_null() || covers(named) || named.as_array().is_some_and(|list| list.iter().any(covers)))
            && listed_values(schema).all(|list| list.iter().any(|value| has_type(value, name)))
    };
    TYPES.into_iter().filter(|name| all_of.iter().all(|schema| allows(schema, name))).collect()
}

fn members<'a>(schema: &'a Value, keyword: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    schema[keyword].as_object().into_iter().flatten()
}

/// The schemas of a parameter that has this name if it is declared, and matches these patterns.
fn schemas_of<'a>(all_of: &[&'a Value], name: Option<&str>, patterns: &[&String]) -> Vec<&'a Value> {
    let of_one = |schema: &&'a Value| {
        let matching = members(schema, "patternProperties").filter(|(pattern, _)| patterns.contains(pattern));
        let declared = name.and_then(|name| schema["properties"].get(name));
        let own: Vec<_> = declared.into_iter().chain(matching.map(|(_, it)| it)).collect();
        if own.is_empty() { schema.get("additionalProperties").into_iter().collect() } else { own }
    };
    all_of.iter().flat_map(of_one).collect()
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}

/// `None` if a required parameter can have no value.
fn object(schema: &Schema, all_of: &[&Value], has_rivals: bool, lark: &mut Lark) -> Result<Option<(String, Branch)>> {
    let keys = |keyword| all_of.iter().flat_map(move |it| members(it, keyword)).map(|(key, _)| key);
    let required = all_of.iter().flat_map(|it| it["required"].as_array().into_iter().flatten());
    let required = distinct(required.filter_map(Value::as_str));
    // The constants that tell branches apart come first. A bare `5` would else settle on the branch with a string.
    let is_constant = |name: &&str| {
        schemas_of(all_of, Some(name), &[]).into_iter().flat_map(listed_values).any(|values| values.len() == 1)
    };
    let (constants, others): (Vec<_>, Vec<_>) = required.into_iter().partition(|it| has_rivals && is_constant(it));
    let required = [&constants[..], &others].concat();
    let names = distinct(required.iter().copied().chain(keys("properties").map(String::as_str)));
    let patterns = distinct(keys("patternProperties"));
    let matching = patterns.iter().map(|it| Language::new(|_| searching_for(it))).collect::<Result<Vec<_>>>()?;

    let mut branch = Branch { declared: Vec::new(), others: Vec::new(), text: None };
    let mut once = Vec::new();
    for name in &names {
        let matched: Vec<_> =
            patterns.iter().zip(&matching).filter(|(_, it)| it.contains(name)).map(|it| *it.0).collect();
        match value(schema, &schemas_of(all_of, Some(name), &matched), lark)? {
            Some((rule, typing)) => {
                once.push(format!("{} {rule}", literal(&format!("{NAME_START}{name}{NAME_END}"))));
                branch.declared.push(((*name).into(), typing));
            }
            None if required.contains(name) => return Ok(None),
            None => {}
        }
    }

    // A model that may name any parameter makes some up, so a schema that lists its own must also ask for others.
    let is_open = all_of.iter().any(|it| it.get("additionalProperties").is_some())
        || (names.is_empty() && patterns.is_empty() && all_of.iter().all(|it| it.get("properties").is_none()));
    let mut repeated = Vec::new();
    for pattern in patterns.iter().copied().map(Some).chain(is_open.then_some(None)) {
        let Some((rule, typing)) = value(schema, &schemas_of(all_of, None, pattern.as_slice()), lark)? else {
            continue;
        };
        let mut terms = vec![r"/[^>\n]{1,128}/".to_owned()];
        for &each in &patterns {
            terms.push(format!("{}{}", if Some(each) == pattern { "" } else { "~" }, searching_for(each)?));
        }
        terms.extend(names.iter().map(|name| format!("~{}", literal(name))));
        let terms = terms.join(" & ");
        let tag = lark.terminal(format!("{} ({terms}) {}", literal(NAME_START), literal(NAME_END)));
        repeated.push(format!("{tag} {rule}"));
        branch.others.push((Language::new(|lark| Ok(lark.terminal(terms)))?, typing));
    }

    let most = if repeated.is_empty() { once.len() as u64 } else { u64::MAX };
    for part in all_of {
        let [at_least, at_most] = ["minProperties", "maxProperties"].map(|keyword| part[keyword].as_u64());
        if at_least > Some(required.len() as u64) || at_most.is_some_and(|it| it < most) {
            bail!("a call's parameters cannot be counted");
        }
        ensure!(listed_values(part).next().is_none(), "a call's parameters cannot be listed as a whole");
    }
    Ok(Some((in_any_order(once, [constants.len(), required.len()], repeated, lark), branch)))
}

/// The first `required` of `once` must come, and the first `fixed` of those before all others.
fn in_any_order(
    mut once: Vec<String>,
    [fixed, required]: [usize; 2],
    mut repeated: Vec<String>,
    lark: &mut Lark,
) -> String {
    // Required parameters that cannot be tracked come first, and optional ones may come again.
    let leading: Vec<_> = once.drain(..required.saturating_sub(TRACKED_PARAMETERS).max(fixed)).collect();
    repeated.extend(once.drain(once.len().min(TRACKED_PARAMETERS)..));
    let rest = match (once.is_empty(), repeated.is_empty()) {
        (true, true) => literal(""),
        (true, false) => format!("({})*", repeated.join(" | ")),
        _ => lark.rule_with_state(|rule| {
            let tracked = required - leading.len();
            let end = if tracked == 0 { literal("") } else { format!(r#""" %if is_ones([0:{tracked}])"#) };
            let once =
                once.iter().enumerate().map(|(bit, it)| format!(" | {it} {rule}::set_bit({bit}) %if bit_clear({bit})"));
            end + &once.chain(repeated.iter().map(|it| format!(" | {it} {rule}::_"))).collect::<String>()
        }),
    };
    lark.rule(format!("{} {rest}", leading.join(" ")))
}

/// The rule for a value and its closing tag. `None` if no value fits.
fn value(schema: &Schema, all_of: &[&Value], lark: &mut Lark) -> Result<Option<(String, Typing)>> {
    let choices = choices(schema, all_of, MOST_CHOICES_OF_VALUE, 0)?;
    let mut strings = Vec::new();
    for choice in choices.iter().filter(|choice| types_of(choice).contains(&"string")) {
        strings.extend(bare_strings::terms(choice)?);
    }
    let types = distinct(choices.iter().flat_map(|choice| types_of(choice)).filter(|&name| name != "string"));
    let end = literal(VALUE_END);
    let as_json = |lark: &mut Lark| {
        let typed = json!({"type": TYPES[1..]});
        let parts: Vec<_> = all_of.iter().copied().chain((!strings.is_empty()).then_some(&typed)).collect();
        format!("{} {end}", lark.json(schema.standalone(&json!({"allOf": parts}))))
    };
    if strings.is_empty() {
        return Ok((!types.is_empty()).then(|| (as_json(lark), Typing::Json)));
    }
    let typing = match types.is_empty() {
        true => Typing::String,
        false => Typing::Either(Language::new(|lark| Ok(as_json(lark)))?, types.iter().map(|&it| it.into()).collect()),
    };
    // Any text has the JSON texts among it.
    if strings.iter().any(Vec::is_empty) {
        return Ok(Some((lark.terminal(format!("{} {end}", without_tag())), typing)));
    }
    let mut text = strings.iter().map(|terms| format!("({})", terms.join(" & "))).collect::<Vec<_>>().join(" | ");
    // The lexer follows a string for as long as it can, and would never hand a bracket to the parser.
    for (_, opening) in [("array", r"\["), ("object", r"\{")].iter().filter(|(name, _)| types.contains(name)) {
        text = format!("({text}) & ~(/{opening}/ {ANY_TEXT})");
    }
    // With the tag outside the intersection, the lexer need not search a long string's every length for a way out.
    let string = lark.terminal(format!("(({text}) & {}) {end}", without_tag()));
    let rule = if types.is_empty() { string } else { format!("({string} | {})", as_json(lark)) };
    Ok(Some((rule, typing)))
}

/// Any text in which no later line is the closing tag. As a complement, it too would need that search.
fn without_tag() -> String {
    let spelled = VALUE_END.trim().chars().rev().map(|letter| format!(r"\x{:02X}", letter as u8));
    let line = spelled.fold(r"[^\n]+".into(), |rest: String, letter| format!(r"([^{letter}\n][^\n]*|{letter}{rest})?"));
    format!(r"/[^\n]*(\n{line})*/")
}

//! The strings that a schema allows, as they are written without quotes. llguidance knows them only as JSON.

use crate::lark::{ANY_TEXT, literal};
use anyhow::{Result, bail};
use regex_syntax::hir::{Hir, HirKind, Look};
use serde_json::Value;

/// Terms that such a string must all match. There are none if any string will do, and no list if none will.
pub fn terms(all_of: &[&Value]) -> Result<Option<Vec<String>>> {
    let mut terms = Vec::new();
    for schema in all_of {
        for listed in listed_values(schema) {
            let strings: Vec<_> = listed.iter().filter_map(Value::as_str).map(literal).collect();
            if strings.is_empty() {
                return Ok(None);
            }
            terms.push(format!("({})", strings.join(" | ")));
        }
        let [least, most] = ["minLength", "maxLength"].map(|keyword| schema[keyword].as_u64());
        if least > Some(0) || most.is_some() {
            let most = most.map(|it| it.to_string()).unwrap_or_default();
            terms.push(format!("/(?s:.{{{},{most}}})/", least.unwrap_or(0)));
        }
        terms.extend(schema["pattern"].as_str().map(searching_for).transpose()?);
        terms.extend(schema["format"].as_str().map(format).transpose()?);
    }
    Ok(Some(terms))
}

/// The lists of `enum` and `const`.
pub fn listed_values(schema: &Value) -> impl Iterator<Item = &[Value]> {
    let constant = schema.get("const").map(std::slice::from_ref);
    schema["enum"].as_array().map(Vec::as_slice).into_iter().chain(constant)
}

/// A schema's pattern may match anywhere in a string, and Lark's must match all of it.
pub fn searching_for(pattern: &str) -> Result<String> {
    let parsed = regex_syntax::parse(&llguidance::regex_to_lark(pattern, "dw"))?;
    Ok(format!("/(?:{})/", padded(&parsed, true, true).replace('/', r"\x2F").replace('\n', r"\n")))
}

fn padded(part: &Hir, is_first: bool, is_last: bool) -> String {
    let padding = |is_wanted: bool| if is_wanted { ANY_TEXT.trim_matches('/') } else { "" };
    match part.kind() {
        HirKind::Look(Look::Start) if is_first => padding(is_last).into(),
        HirKind::Look(Look::End) if is_last => padding(is_first).into(),
        HirKind::Capture(group) => padded(&group.sub, is_first, is_last),
        HirKind::Alternation(choices) => {
            let choices: Vec<_> = choices.iter().map(|choice| padded(choice, is_first, is_last)).collect();
            format!("(?:{})", choices.join("|"))
        }
        HirKind::Concat(parts) => {
            let each = |(at, part)| padded(part, is_first && at == 0, is_last && at + 1 == parts.len());
            parts.iter().enumerate().map(each).collect()
        }
        _ => format!("{}(?:{part}){}", padding(is_first), padding(is_last)),
    }
}

/// Each leaves out some rare spellings that its standard allows.
fn format(name: &str) -> Result<String> {
    let leap_year = "[0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00";
    let day = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31";
    let date = format!("([0-9]{{4}}-({day})|({leap_year})-02-29)");
    let minute = "([01][0-9]|2[0-3]):[0-5][0-9]";
    let time = format!(r"{minute}:[0-5][0-9](\.[0-9]+)?(Z|[+-]{minute})");
    let hours = "T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)";
    let label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
    let host = format!(r"{label}(\.{label})*");
    let octet = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
    let hex = "[0-9a-fA-F]";
    let groups = |count: &str| format!("{hex}{{1,4}}(:{hex}{{1,4}}){{{count}}}");
    let in_path = format!("([a-zA-Z0-9._~!$&'()*+,;=:@-]|%{hex}{{2}})");
    let in_query = format!(r"({in_path}|[\x2F?])*");
    let expression = match name {
        "date" => date,
        "time" => time,
        "date-time" => format!("{date}T{time}"),
        "duration" => format!("P([0-9]+W|([0-9]+Y([0-9]+M([0-9]+D)?)?|[0-9]+M([0-9]+D)?|[0-9]+D)({hours})?|{hours})"),
        "email" => format!(r"[a-zA-Z0-9_%+'-]+(\.[a-zA-Z0-9_%+'-]+)*@{host}"),
        "hostname" => host,
        "ipv4" => format!(r"{octet}(\.{octet}){{3}}"),
        "ipv6" => {
            let around = |before: usize| {
                format!("|({})?::({})?", groups(&format!("0,{before}")), groups(&format!("0,{}", 5 - before)))
            };
            groups("7") + &(0..=5).map(around).collect::<String>()
        }
        "uuid" => format!("{hex}{{8}}(-{hex}{{4}}){{3}}-{hex}{{12}}"),
        "uri" => {
            let start = format!(r"\x2F\x2F({host}(:[0-9]+)?)?|{in_path}+");
            format!(r"[a-zA-Z][a-zA-Z0-9+.-]*:({start})(\x2F{in_path}*)*(\?{in_query})?(#{in_query})?")
        }
        _ => bail!("the format is unknown"),
    };
    Ok(format!("/{expression}/"))
}

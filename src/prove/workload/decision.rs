//! The one tool that ambient offers, and the rules by which it accepts a call. They are stricter than the schema.

use super::Reply;
use crate::serve::reply::start_of;
use serde_json::{Map, Value, json};

pub const NAME: &str = "decision";

/// A call whose rows ambient keeps.
#[derive(Debug, PartialEq)]
pub struct Decision {
    pub texts: Vec<String>,
    /// Why ambient would drop the action.
    pub action_fault: Option<String>,
}

pub fn tool() -> Value {
    let text = json!({"type": "string"});
    let one_of = |words: &[&str]| json!({"type": "string", "enum": words});
    let object = |properties: Value, required: [&str; 2]| json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    let row = object(json!({"text": text, "speaker": text}), ["text", "speaker"]);
    let properties = json!({
        "rows": {"type": "array", "items": row},
        "action": one_of(&["none", "ingress", "reply", "stop"]),
        "text": text,
        "why": text,
        "say": text,
        "reply_kind": one_of(&["ack", "reflex"]),
    });
    json!({"type": "function", "function": {"name": NAME, "parameters": object(properties, ["rows", "action"])}})
}

/// The error says why ambient would count the whole call as failed.
pub fn read(reply: &Reply) -> Result<Decision, String> {
    if let Some(fault) = &reply.fault {
        return Err(fault.clone());
    }
    let call = match reply.calls.values().collect::<Vec<_>>()[..] {
        [call] => call,
        [] if reply.thinking.contains("<tool_call>") => return Err("the call was left in its thinking".to_owned()),
        [] if reply.content.trim().is_empty() => return Err("it made no tool call".to_owned()),
        [] => return Err(format!("it answered in prose, not with a tool call: {:?}", start_of(&reply.content))),
        ref calls => return Err(format!("it made {} tool calls, not one", calls.len())),
    };
    if let Some(reason) = reply.finish_reason.as_deref().filter(|reason| !["stop", "tool_calls"].contains(reason)) {
        return Err(format!("its finish_reason is {:?}", start_of(reason)));
    }
    if call.name != NAME {
        return Err(format!("it called {:?}", start_of(&call.name)));
    }
    read_arguments(&call.arguments)
}

fn read_arguments(arguments: &str) -> Result<Decision, String> {
    let fields: Map<String, Value> = serde_json::from_str(arguments)
        .map_err(|_| format!("its arguments are not a JSON object: {:?}", start_of(arguments)))?;
    let rows = fields.get("rows").and_then(Value::as_array).ok_or("its rows are not an array")?;
    let text_of = |row: &Value| {
        let is_exact = row.as_object()?.len() == 2 && is_filled(&row["text"]) && is_filled(&row["speaker"]);
        row["text"].as_str().filter(|_| is_exact).map(str::to_owned)
    };
    let texts = rows.iter().map(text_of).collect::<Option<_>>().ok_or("a row is not exactly a text and a speaker")?;
    Ok(Decision { texts, action_fault: action_fault(&fields) })
}

fn action_fault(fields: &Map<String, Value>) -> Option<String> {
    let action = fields.get("action").and_then(Value::as_str).unwrap_or_default();
    let (needed, allowed): (&[&str], &[&str]) = match action {
        "none" | "stop" => (&[], &[]),
        "ingress" => (&["text", "why"], &["say"]),
        "reply" => (&["text", "reply_kind"], &[]),
        _ => return Some(format!("{:?} is not an action", start_of(action))),
    };
    if let Some(name) = needed.iter().find(|name| !fields.contains_key(**name)) {
        return Some(format!("{action} lacks {name}"));
    }
    let mut further = fields.iter().filter(|(name, _)| !["rows", "action"].contains(&name.as_str()));
    further.find_map(|(name, value)| match name.as_str() {
        name if !needed.contains(&name) && !allowed.contains(&name) => {
            Some(format!("{action} does not allow {:?}", start_of(name)))
        }
        _ if !is_filled(value) => Some(format!("{name} is blank")),
        "reply_kind" if value != "ack" && value != "reflex" => Some("reply_kind is not ack or reflex".to_owned()),
        _ => None,
    })
}

fn is_filled(value: &Value) -> bool {
    value.as_str().is_some_and(|text| !text.trim().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_all_sets_of_fields_only_five_keep_their_action() {
        let optional = ["text", "why", "say", "reply_kind"];
        let mut kept = Vec::new();
        for action in ["none", "stop", "ingress", "reply", "dance"] {
            for set in 0..16 {
                let names: Vec<_> = (0..4).filter(|bit| set >> bit & 1 == 1).map(|bit| optional[bit]).collect();
                let mut fields = json!({"rows": [{"text": "开灯", "speaker": "V1"}], "action": action});
                names.iter().for_each(|name| fields[name] = "ack".into());
                let decision = read_arguments(&fields.to_string()).unwrap();
                assert_eq!(decision.texts, ["开灯"]);
                kept.extend(decision.action_fault.is_none().then(|| format!("{action}:{}", names.join(","))));
            }
        }
        assert_eq!(kept, ["none:", "stop:", "ingress:text,why", "ingress:text,why,say", "reply:text,reply_kind"]);
    }

    #[test]
    fn bad_rows_lose_the_call_and_a_blank_field_only_the_action() {
        for rows in [json!("[]"), json!([{"text": " ", "speaker": "V1"}]), json!([{"text": "a"}]), json!(["a"])] {
            assert!(read_arguments(&json!({"rows": rows, "action": "none"}).to_string()).is_err(), "{rows}");
        }
        let blank = read_arguments(r#"{"rows": [], "action": "ingress", "text": "a", "why": ""}"#).unwrap();
        assert_eq!(blank.action_fault.unwrap(), "why is blank");
    }
}

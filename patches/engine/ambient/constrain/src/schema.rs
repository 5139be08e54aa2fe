//! A client's JSON schema, cut down to the keywords that can be held, with the place of each one that cannot.
//!
//! References may point anywhere. Here each leads to a numbered node instead, and the root is the first node.

use crate::vocabulary::limits;
use anyhow::{Result, anyhow, ensure};
use llguidance::{GrammarBuilder, JsonCompileOptions};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use std::collections::{BTreeSet, HashMap};

/// Keywords that llguidance reads as they are.
const PLAIN: [&str; 16] = [
    "type",
    "enum",
    "const",
    "required",
    "pattern",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
];
/// Any other `format` is only an annotation.
const FORMATS: [&str; 10] =
    ["date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// The second of each pair means something else without the first.
const DEPENDENTS: [(&str, &str); 4] = [
    ("properties", "additionalProperties"),
    ("patternProperties", "additionalProperties"),
    ("prefixItems", "items"),
    ("items", "additionalItems"),
];
/// Deeper schemas become nodes of their own, since Lark reads JSON only so deep.
const DEEPEST_INLINE: usize = 16;

/// A keyword that is not enforced.
pub struct Unheld {
    /// A JSON pointer to the keyword in the client's schema.
    pub place: String,
    pub why: String,
}

#[derive(Clone)]
pub struct Schema {
    nodes: Vec<Value>,
}

/// A keyword that can be taken out.
struct Site {
    node: usize,
    /// Of the object that has it, within the node.
    pointer: String,
    keyword: String,
    place: String,
}

/// The most of `original` that llguidance takes and of which `holds` approves, and what had to go for that.
pub fn fit(original: &Value, holds: impl Fn(&Schema) -> Result<()>) -> (Schema, Vec<Unheld>) {
    let Reading { mut schema, mut sites, mut unheld, .. } = Reading::of(original);
    // A fault is blamed on the first keyword with which it appears. Exclusive choices need all the others to be told apart.
    sites.sort_by_key(|site| (site.keyword == "oneOf", site.place.matches('/').count()));
    let judge = |schema: &Schema| schema.ends().and_then(|()| schema.compiles()).and_then(|()| holds(schema));
    let mut sound = 0;
    while let Err(mut error) = judge(&schema) {
        let mut faulty = sites.len();
        if sound == faulty {
            unheld.push(Unheld { place: "#".into(), why: format!("{error:#}") });
            return (Schema::of_anything(), unheld);
        }
        while sound + 1 < faulty {
            let middle = (sound + faulty) / 2;
            match judge(&schema.without(&sites[middle..])) {
                Ok(()) => sound = middle,
                Err(found) => (faulty, error) = (middle, found),
            }
        }
        schema = schema.without(&sites[sound..=sound]);
        let Site { place, keyword, .. } = sites.remove(sound);
        let why = match keyword.as_str() {
            "oneOf" => "its choices may overlap; use anyOf, or give each a constant property".into(),
            _ => error.root_cause().to_string().split_whitespace().collect::<Vec<_>>().join(" "),
        };
        unheld.push(Unheld { place, why });
    }
    (schema, unheld)
}

impl Schema {
    pub fn of_anything() -> Self {
        Self { nodes: vec![json!({})] }
    }

    pub fn root(&self) -> &Value {
        &self.nodes[0]
    }

    /// What a schema's own `$ref` leads to.
    pub fn target(&self, schema: &Value) -> Option<&Value> {
        self.nodes.get(number_of(schema)?)
    }

    /// A part of this schema as a whole one, with the nodes that it needs.
    pub fn standalone(&self, part: &Value) -> Value {
        let node = |number: usize| (number.to_string(), self.with_choices_inline(number));
        json!({"allOf": [part], "$defs": Map::from_iter(self.needed_by(part).into_iter().map(node))})
    }

    fn needed_by(&self, part: &Value) -> BTreeSet<usize> {
        let (mut needed, mut ahead) = (BTreeSet::new(), vec![part]);
        while let Some(value) = ahead.pop() {
            if let Some(number) = number_of(value).filter(|&it| it < self.nodes.len() && needed.insert(it)) {
                ahead.push(&self.nodes[number]);
            }
            ahead.extend(value.as_array().into_iter().flatten());
            ahead.extend(value.as_object().into_iter().flat_map(Map::values));
        }
        needed
    }

    /// The whole of it.
    pub fn document(&self) -> Value {
        self.standalone(&reference(0))
    }

    /// llguidance does not look through references when it asks whether the choices of `oneOf` exclude each other.
    fn with_choices_inline(&self, number: usize) -> Value {
        let mut node = self.nodes[number].clone();
        for choice in node.get_mut("oneOf").and_then(Value::as_array_mut).into_iter().flatten() {
            let is_only_a_reference = choice.as_object().is_some_and(|keywords| keywords.len() == 1);
            if let Some(target) = self.target(choice).filter(|it| is_only_a_reference && it.get("oneOf").is_none()) {
                *choice = target.clone();
            }
        }
        node
    }

    /// llguidance takes references that must be followed for ever, and a reply that enters them cannot leave.
    fn ends(&self) -> Result<()> {
        let mut endless = self.needed_by(&reference(0));
        loop {
            let before = endless.len();
            // A node mostly refers to later ones.
            for number in endless.clone().into_iter().rev() {
                if !leads_into(&self.nodes[number], &endless) {
                    endless.remove(&number);
                }
            }
            if endless.len() == before {
                ensure!(endless.is_empty(), "it refers to itself without end, so no value fits it");
                return Ok(());
            }
        }
    }

    fn compiles(&self) -> Result<()> {
        let builder = GrammarBuilder::new(None, limits());
        let compile =
            std::panic::AssertUnwindSafe(|| JsonCompileOptions::default().json_to_llg(builder, self.document()));
        llguidance::panic_utils::catch_unwind(compile).map(drop).map_err(|error| match error.to_string() {
            text if text.starts_with("panic") => anyhow!("its value is out of range"),
            _ => error,
        })
    }

    fn without(&self, sites: &[Site]) -> Self {
        let mut nodes = self.nodes.clone();
        // The choices of a `oneOf` move, so they go last, and each is at the top of its own node.
        for site in sites {
            let Some(Value::Object(keywords)) = nodes[site.node].pointer_mut(&site.pointer) else { continue };
            match take_out(keywords, &site.keyword) {
                Some(choices) if site.keyword == "oneOf" => drop(keywords.entry("anyOf").or_insert(choices)),
                _ => {}
            }
        }
        Self { nodes }
    }
}

/// Whether every value that fits a schema must fit one of these nodes, itself or in a part.
fn leads_into(schema: &Value, nodes: &BTreeSet<usize>) -> bool {
    let leads = |part: &Value| leads_into(part, nodes);
    let list = |keyword: &str| schema[keyword].as_array().map_or(&[][..], Vec::as_slice);
    let least_items = schema["minItems"].as_u64().unwrap_or(0) as usize;
    let items = list("prefixItems").iter().chain(list("items")).chain([&schema["items"]]);
    let by_part = match schema["type"].as_str() {
        Some("object") => list("required").iter().filter_map(Value::as_str).any(|it| leads(&schema["properties"][it])),
        Some("array") => items.take(least_items).any(leads),
        _ => false,
    };
    by_part
        || number_of(schema).is_some_and(|number| nodes.contains(&number))
        || list("allOf").iter().any(leads)
        || ["anyOf", "oneOf"].iter().any(|it| !list(it).is_empty() && list(it).iter().all(leads))
}

fn take_out(keywords: &mut Map<String, Value>, keyword: &str) -> Option<Value> {
    for (_, dependent) in DEPENDENTS.iter().filter(|(base, _)| *base == keyword) {
        take_out(keywords, dependent);
    }
    keywords.shift_remove(keyword)
}

fn reference(number: usize) -> Value {
    json!({"$ref": format!("#/$defs/{number}")})
}

fn number_of(schema: &Value) -> Option<usize> {
    schema.get("$ref")?.as_str()?.strip_prefix("#/$defs/")?.parse().ok()
}

fn step(pointer: &str, name: &str) -> String {
    format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// Whether a keyword that llguidance lacks says anything, with this value and beside these others.
fn is_beyond_grammars(keyword: &str, value: &Value, siblings: &Map<String, Value>) -> bool {
    let allows_all = *value == true || *value == json!({});
    match keyword {
        "not" => *value != false,
        "uniqueItems" => *value == true && siblings.get("maxItems").and_then(Value::as_u64).is_none_or(|it| it > 1),
        "if" => siblings.contains_key("then") || siblings.contains_key("else"),
        "propertyNames" => !allows_all && *value != json!({"type": "string"}),
        "dependencies" | "dependentRequired" | "dependentSchemas" => !allows_all,
        "unevaluatedItems" | "unevaluatedProperties" => !allows_all,
        "contains" | "$dynamicRef" | "$recursiveRef" | "divisibleBy" | "disallow" | "extends" => true,
        _ => false,
    }
}

/// Where a subschema lies in the client's schema, and in ours.
#[derive(Clone)]
struct Position {
    place: String,
    node: usize,
    pointer: String,
    depth: usize,
}

impl Position {
    fn down(&self, name: &str) -> Self {
        Self { place: step(&self.place, name), pointer: step(&self.pointer, name), depth: self.depth + 1, ..*self }
    }
}

struct Reading<'a> {
    original: &'a Value,
    /// The place of each `$id` and `$anchor`.
    named: HashMap<String, String>,
    /// Of the nodes.
    places: Vec<String>,
    numbers: HashMap<String, usize>,
    schema: Schema,
    sites: Vec<Site>,
    unheld: Vec<Unheld>,
}

impl<'a> Reading<'a> {
    fn of(original: &'a Value) -> Self {
        let (named, numbers, schema) = (HashMap::new(), HashMap::new(), Schema { nodes: Vec::new() });
        let mut reading =
            Self { original, named, places: Vec::new(), numbers, schema, sites: Vec::new(), unheld: Vec::new() };
        reading.find_names(original, "#");
        reading.node_at("#");
        while let Some(place) = reading.places.get(reading.schema.nodes.len()).cloned() {
            let at = Position { node: reading.schema.nodes.len(), pointer: String::new(), depth: 0, place };
            let node = reading.subschema(reading.value_at(&at.place).expect("it was found before"), &at);
            reading.schema.nodes.push(node);
        }
        reading
    }

    fn value_at(&self, place: &str) -> Option<&'a Value> {
        self.original.pointer(&place[1..])
    }

    fn find_names(&mut self, value: &Value, place: &str) {
        for (key, member) in value.as_object().into_iter().flatten() {
            match (key.as_str(), member.as_str()) {
                ("$id" | "id", Some(id)) => self.name(id.trim_end_matches('#').into(), place),
                ("$anchor", Some(name)) => self.name(format!("#{name}"), place),
                _ => self.find_names(member, &step(place, key)),
            }
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.find_names(item, &format!("{place}/{index}"));
        }
    }

    fn name(&mut self, name: String, place: &str) {
        self.named.entry(name).or_insert(place.into());
    }

    fn node_at(&mut self, place: &str) -> Value {
        reference(*self.numbers.entry(place.into()).or_insert_with(|| {
            self.places.push(place.into());
            self.places.len() - 1
        }))
    }

    /// The place that a reference names. A pointer starts at the nearest schema that is a document of its own.
    fn resolve(&self, target: &str, from: &str) -> Option<String> {
        let (document, fragment) = target.split_once('#').unwrap_or((target, ""));
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return self.named.get(target).or(self.named.get(&format!("#{fragment}"))).cloned();
        }
        let pointer = percent_decode_str(fragment).decode_utf8().ok()?;
        let is_document = |place: &&str| {
            let id = self.value_at(place).and_then(|it| it.get("$id").or(it.get("id"))?.as_str());
            *place == "#" || id.is_some_and(|id| !id.starts_with('#'))
        };
        let mut starts: Vec<&str> = match document {
            "" => from.rmatch_indices('/').map(|(end, _)| &from[..end]).filter(is_document).collect(),
            _ => self.named.get(document).map(String::as_str).into_iter().collect(),
        };
        starts.retain(|start| self.value_at(&format!("{start}{pointer}")).is_some());
        starts.first().map(|start| format!("{start}{pointer}"))
    }

    fn subschema(&mut self, schema: &'a Value, at: &Position) -> Value {
        let Some(keywords) = schema.as_object() else {
            if !schema.is_boolean() {
                self.unheld.push(Unheld { place: at.place.clone(), why: "it is not a schema".into() });
            }
            return Value::Bool(*schema != false);
        };
        if at.depth > DEEPEST_INLINE || (at.depth > 0 && keywords.contains_key("oneOf")) {
            return self.node_at(&at.place);
        }
        let draft = self.original["$schema"].as_str().unwrap_or_default();
        let ignores_siblings = draft.contains("/draft-0") && keywords.contains_key("$ref");
        let (mut kept, mut dropped) = (Map::new(), Vec::new());
        for (keyword, value) in keywords.iter().filter(|(keyword, _)| !ignores_siblings || *keyword == "$ref") {
            let inside = at.down(keyword);
            match self.keyword(keyword, value, keywords, &inside) {
                Ok(None) => {}
                Ok(Some(value)) => {
                    kept.insert(keyword.clone(), value);
                    if !["properties", "additionalProperties", "items", "prefixItems"].contains(&keyword.as_str()) {
                        let (node, pointer) = (at.node, at.pointer.clone());
                        self.sites.push(Site { node, pointer, keyword: keyword.clone(), place: inside.place });
                    }
                }
                Err(why) => {
                    dropped.push(keyword);
                    self.unheld.push(Unheld { place: inside.place, why: why.into() });
                }
            }
        }
        for keyword in dropped {
            take_out(&mut kept, keyword);
        }
        Value::Object(kept)
    }

    /// `None` for a keyword that demands nothing.
    fn keyword(
        &mut self,
        keyword: &str,
        value: &'a Value,
        siblings: &Map<String, Value>,
        at: &Position,
    ) -> Result<Option<Value>, &'static str> {
        let least = keyword.strip_prefix("max").and_then(|what| siblings.get(&format!("min{what}"))?.as_f64());
        let kept = match (keyword, value) {
            ("$ref", _) => {
                let place = value.as_str().and_then(|target| self.resolve(target, &at.place));
                self.node_at(&place.ok_or("it leads to nothing in this schema")?)["$ref"].take()
            }
            ("properties" | "patternProperties", Value::Object(members)) => {
                members.iter().map(|(name, it)| (name.clone(), self.subschema(it, &at.down(name)))).collect()
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(list)) => {
                list.iter().enumerate().map(|(index, it)| self.subschema(it, &at.down(&index.to_string()))).collect()
            }
            ("additionalItems", _) if !siblings.get("items").is_some_and(Value::is_array) => return Ok(None),
            ("additionalProperties" | "additionalItems" | "items", _) => self.subschema(value, at),
            ("properties" | "patternProperties", _) => return Err("it must be an object"),
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", _) => return Err("it must be an array"),
            _ if least.zip(value.as_f64()).is_some_and(|(least, most)| least > most) && PLAIN.contains(&keyword) => {
                return Err("it is less than the minimum");
            }
            ("format", Value::String(name)) if FORMATS.contains(&name.as_str()) => value.clone(),
            _ if PLAIN.contains(&keyword) => value.clone(),
            _ if is_beyond_grammars(keyword, value, siblings) => return Err("no grammar can enforce it"),
            _ => return Ok(None),
        };
        Ok(Some(kept))
    }
}

//! llama.cpp's own grammars, rewritten in Lark.
//!
//! Each character is a lexeme of its own. A lexer takes the longest match, so longer ones would change the language.

use crate::vocabulary::Vocabulary;
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};

const DEEPEST_GROUP: usize = 256;

pub fn to_lark(grammar: &str, vocabulary: &Vocabulary) -> Result<String> {
    let mut reader = Reader { rest: grammar, vocabulary, rules: BTreeMap::new(), used: BTreeSet::from(["root"]) };
    reader.rules().map_err(|error| {
        let line = 1 + grammar[..grammar.len() - reader.rest.len()].matches('\n').count();
        error.context(format!("the grammar does not parse at line {line}"))
    })?;
    if let Some(name) = reader.used.iter().find(|name| !reader.rules.contains_key(&rule_name(name))) {
        bail!("the grammar has no rule {name}");
    }
    let rules: String = reader.rules.iter().map(|(name, body)| format!("{name}: {body}\n")).collect();
    Ok(format!("start: {}\n{rules}", rule_name("root")))
}

/// Lark's rules have only small letters.
fn rule_name(name: &str) -> String {
    name.bytes().fold("named".to_owned(), |text, byte| text + &format!("{byte:02x}"))
}

fn escaped(letter: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(letter))
}

struct Reader<'a> {
    rest: &'a str,
    vocabulary: &'a Vocabulary,
    rules: BTreeMap<String, String>,
    used: BTreeSet<&'a str>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, fits: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|letter| !fits(letter)).unwrap_or(self.rest.len()));
        taken
    }

    fn name(&mut self) -> &'a str {
        self.take_while(|letter| letter.is_ascii_alphanumeric() || letter == '-' || letter == '_')
    }

    /// Outside a group, the end of a line ends the rule.
    fn skip_space(&mut self, and_lines: bool) {
        let is_break = |letter| letter == '\n' || letter == '\r';
        loop {
            self.take_while(|letter| letter == ' ' || letter == '\t' || (and_lines && is_break(letter)));
            if !self.take("#") {
                return;
            }
            self.take_while(|letter| !is_break(letter));
        }
    }

    fn rules(&mut self) -> Result<()> {
        self.take("\u{feff}");
        self.skip_space(true);
        while !self.rest.is_empty() {
            let name = self.name();
            self.skip_space(false);
            ensure!(!name.is_empty() && self.take("::="), "expected a rule's name and ::=");
            let body = self.choices(0)?;
            self.rules.insert(rule_name(name), body);
            ensure!(self.rest.is_empty() || self.rest.starts_with(['\n', '\r']), "expected the end of the line");
            self.skip_space(true);
        }
        Ok(())
    }

    fn choices(&mut self, depth: usize) -> Result<String> {
        ensure!(depth <= DEEPEST_GROUP, "groups are nested more than {DEEPEST_GROUP} levels deep");
        let mut choices = Vec::new();
        while choices.is_empty() || self.take("|") {
            self.skip_space(true);
            let mut sequence = vec![r#""""#.to_owned()];
            while let Some(mut item) = self.item(depth)? {
                self.skip_space(depth > 0);
                while let Some(repetition) = self.repetition()? {
                    item = self.grouped(item) + &repetition;
                    self.skip_space(depth > 0);
                }
                sequence.push(item);
            }
            choices.push(sequence.join(" "));
        }
        Ok(choices.join(" | "))
    }

    fn grouped(&mut self, body: String) -> String {
        let name = format!("group{}", self.rules.len());
        self.rules.insert(name.clone(), body);
        name
    }

    fn item(&mut self, depth: usize) -> Result<Option<String>> {
        let item = if self.take("\"") {
            let mut letters = r#""""#.to_owned();
            while !self.take("\"") {
                letters += &format!(" /{}/", escaped(self.letter()?));
            }
            letters
        } else if self.take("[") {
            self.class()?
        } else if self.take("(") {
            let body = self.choices(depth + 1)?;
            ensure!(self.take(")"), "expected )");
            self.grouped(body)
        } else if self.take(".") {
            "/(?s:.)/".into()
        } else if self.take("<") {
            format!("<[{}]>", self.token()?)
        } else if self.take("!<") {
            format!("<[^{}]>", self.token()?)
        } else {
            let name = self.name();
            if name.is_empty() {
                return Ok(None);
            }
            self.used.insert(name);
            rule_name(name)
        };
        Ok(Some(item))
    }

    fn class(&mut self) -> Result<String> {
        let mut members = String::from(if self.take("^") { "^" } else { "" });
        while !self.take("]") {
            members += &escaped(self.letter()?);
            if !self.rest.starts_with("-]") && self.take("-") {
                members += &format!("-{}", escaped(self.letter()?));
            }
        }
        Ok(format!("/[{members}]/"))
    }

    fn token(&mut self) -> Result<u32> {
        let inside = self.take_while(|letter| letter != '>');
        ensure!(self.take(">"), "expected >");
        let (trie, name) = (self.vocabulary.trie(), format!("<{inside}>"));
        let token = match inside.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            Some(number) => number.parse().ok().filter(|&it| (it as usize) < trie.vocab_size()),
            None => trie.token_id(name.as_bytes()).or_else(|| trie.get_special_token(&name)),
        };
        token.with_context(|| format!("{name} is not one of the model's tokens"))
    }

    fn letter(&mut self) -> Result<char> {
        let is_escaped = self.take("\\");
        let letter = self.rest.chars().next().context("the grammar ends too soon")?;
        self.rest = &self.rest[letter.len_utf8()..];
        let digits = match letter {
            _ if !is_escaped => return Ok(letter),
            't' => return Ok('\t'),
            'r' => return Ok('\r'),
            'n' => return Ok('\n'),
            '\\' | '"' | '[' | ']' | '-' => return Ok(letter),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ => bail!("\\{letter} is not an escape"),
        };
        let (number, rest) = self.rest.split_at_checked(digits).context("an escape is cut short")?;
        self.rest = rest;
        u32::from_str_radix(number, 16).ok().and_then(char::from_u32).context("an escape names no character")
    }

    fn repetition(&mut self) -> Result<Option<String>> {
        if !self.take("{") {
            return Ok(["*", "+", "?"].into_iter().find(|sign| self.take(sign)).map(str::to_owned));
        }
        let counts = self.take_while(|letter| letter != '}');
        let (least, most) = counts.split_once(',').unwrap_or((counts, counts));
        let count = |text: &str| text.trim().parse::<u16>().context("expected a count below 65,536");
        let (least, most) = (count(least)?, (!most.trim().is_empty()).then(|| count(most)).transpose()?);
        ensure!(self.take("}") && most.is_none_or(|most| least <= most), "expected {{least,most}}");
        Ok(Some(format!("{{{least},{}}}", most.map(|it| it.to_string()).unwrap_or_default())))
    }
}

//! llama-server's command line, split as the server itself splits it.

use std::sync::LazyLock;

/// One of the server's options, under all its names.
#[derive(Debug, PartialEq)]
pub struct ServerOption {
    values: usize,
    pub variable: Option<&'static str>,
    spellings: Vec<&'static str>,
}

/// A flag with its values, or a word that is neither.
#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    pub words: &'a [String],
    /// `None` for what only a fork or a newer server may know.
    pub option: Option<&'static ServerOption>,
}

static OPTIONS: LazyLock<Vec<ServerOption>> = LazyLock::new(|| {
    let read = |line: &'static str| {
        let mut fields = line.split(' ');
        let values = fields.next()?.parse().ok()?;
        Some(ServerOption { values, variable: fields.next().filter(|name| *name != "-"), spellings: fields.collect() })
    };
    include_str!("options.txt").lines().filter_map(read).collect()
});

pub fn option(flag: &str) -> Option<&'static ServerOption> {
    OPTIONS.iter().find(|option| option.spellings.contains(&flag))
}

/// The argument as llama-server looks it up, if it has the form of a flag rather than of a value.
pub fn as_flag(argument: &str) -> Option<String> {
    let name = argument.strip_prefix('-')?.trim_start_matches('-');
    let is_flag = name.starts_with(|first: char| first.is_ascii_alphabetic()) && !name.contains(char::is_whitespace);
    is_flag.then(|| argument.replace('_', "-"))
}

/// A known flag takes its values whatever they look like. An unknown one takes the words up to the next flag.
pub fn split(mut words: &[String]) -> Vec<Argument<'_>> {
    let mut arguments = Vec::new();
    while let [first, rest @ ..] = words {
        let option = as_flag(first).and_then(|flag| option(&flag));
        let guess = || rest.iter().take_while(|word| as_flag(word).is_none()).count();
        let (own, others) = words.split_at(1 + option.map_or_else(guess, |option| option.values.min(rest.len())));
        arguments.push(Argument { words: own, option });
        words = others;
    }
    arguments
}

/// The words less every use of the options that have these flags.
pub fn without(words: &[String], flags: &[&str]) -> Vec<String> {
    only(words, |argument| !argument.is_any(flags))
}

/// The words of the arguments that are wanted.
pub fn only(words: &[String], is_wanted: impl Fn(&Argument) -> bool) -> Vec<String> {
    split(words).into_iter().filter(is_wanted).flat_map(|argument| argument.words).cloned().collect()
}

impl ServerOption {
    pub fn has_any(&self, flags: &[&str]) -> bool {
        flags.iter().any(|flag| self.spellings.contains(flag))
    }

    /// Whether it has flags that turn it off, and so a `LLAMA_ARG_NO_` variable.
    pub fn is_negatable(&self) -> bool {
        self.spellings[1..].iter().any(|flag| flag.starts_with("--no-"))
    }
}

impl<'a> Argument<'a> {
    /// As the server looks it up.
    pub fn flag(&self) -> Option<String> {
        as_flag(&self.words[0])
    }

    pub fn value(&self) -> Option<&'a str> {
        self.words.get(1).map(String::as_str)
    }

    /// Whether it is, under any name, the option that has one of these flags.
    pub fn is_any(&self, flags: &[&str]) -> bool {
        self.option.is_some_and(|option| option.has_any(flags))
    }

    pub fn turns_off(&self) -> bool {
        self.option.is_some_and(ServerOption::is_negatable)
            && self.flag().is_some_and(|flag| flag.starts_with("--no-") || flag.starts_with("-n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setup::profile::settings::{self, SETTINGS};

    #[test]
    fn every_settings_flag_is_the_servers_and_names_only_that_setting() {
        for (key, flag) in SETTINGS.iter().filter_map(|setting| Some((setting.key, setting.flag?))) {
            assert_eq!(settings::by_flag(flag).map(|setting| setting.key), Some(key));
        }
    }

    #[test]
    fn a_line_splits_into_what_it_was_made_of_even_where_values_look_like_flags() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut argument = || {
                let option = &OPTIONS[random.usize(..OPTIONS.len())];
                let flag = random.choice(&option.spellings).unwrap().to_string();
                let values =
                    (0..option.values).map(|_| random.choice(["-m", "--port", "-1", "a b", ""]).unwrap().into());
                [flag].into_iter().chain(values).collect::<Vec<String>>()
            };
            let made: Vec<_> = (0..6).map(|_| argument()).collect();
            let line = made.concat();
            assert_eq!(split(&line).iter().map(|argument| argument.words).collect::<Vec<_>>(), made, "seed {seed}");
        }
    }

    #[test]
    fn an_unknown_flag_ends_at_the_next() {
        let line = ["--new", "a", "-3", "--newer", "-nkvo", "--no-host"].map(String::from);
        let found: Vec<_> = split(&line).iter().map(|argument| (argument.words.len(), argument.turns_off())).collect();
        assert_eq!(found, [(3, false), (1, false), (1, true), (1, false)]);
    }
}

//! A profile's name, and what overrides it.

use super::profile::{self, Layer, Profile, settings, syntax};
use anyhow::{Context, Result};

/// What the user asked for.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// A built-in profile's name, or a file.
    pub profile: String,
    /// Profile keys and their values, as in `("port", "8081")`.
    pub overrides: Vec<(String, String)>,
    /// llama-server's own arguments. They are passed as they are, and win over everything else.
    pub arguments: Vec<String>,
    /// Variables for the server, which win over the profile's `env`.
    pub variables: Vec<(String, String)>,
    /// Whether whatever would change the model's answers is left out: adapters, templates, grammars and the like.
    pub is_unadorned: bool,
    pub latitude: Latitude,
}

/// What is left to llama-server although no argument asks for that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latitude {
    pub cards: bool,
    pub sizes: bool,
    /// The model's name, which is then its file's.
    pub alias: bool,
}

impl Request {
    pub fn new(profile: &str) -> Self {
        Self { profile: profile.to_owned(), ..Self::default() }
    }

    /// The same files on the same kernels, in one short slot, and with nothing that would change the model's answers.
    pub fn unadorned(self) -> Self {
        Self { is_unadorned: true, ..self }.forcing("slots", 1).forcing("total_context", 2048)
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.overrides.push((key.to_owned(), value.to_string()));
        self
    }

    /// As [`Self::with`], but it also wins over llama-server's own arguments.
    pub fn forcing(mut self, key: &str, value: impl ToString) -> Self {
        let settings = settings::named(key).unwrap_or_default();
        let flags: Vec<_> = settings.iter().filter_map(|setting| setting.flag).collect();
        self.arguments = syntax::without(&self.arguments, &flags);
        self.with(key, value)
    }

    /// The profile as it would be named from any directory.
    pub fn profile_anywhere(&self) -> String {
        let file = std::path::absolute(&self.profile).ok();
        let file = file.filter(|file| file.is_file() && profile::built_in(&self.profile).is_none());
        file.map_or_else(|| self.profile.clone(), |file| file.to_string_lossy().into_owned())
    }

    /// Sets `AMBIENT_DISABLE`.
    pub fn disabling(self, features: &str) -> Self {
        self.with_variable("AMBIENT_DISABLE", features)
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// One layer that says all that this request does.
    pub fn flatten(&self) -> Result<Layer> {
        let here = std::env::current_dir().context("finding the current directory")?;
        Ok(self.layers()?.0.with_further_arguments(Layer::from_arguments(&self.arguments, &here)?.1))
    }

    /// The profile with every override applied.
    pub fn settle(&self) -> Result<Profile> {
        self.layers()?.0.settle()
    }

    /// The arguments, after the settings that variables give, as typed. A variable that is overridden is left out,
    /// as is one whose flag `is_known` denies.
    pub fn server_arguments(&self, is_known: impl Fn(&str) -> bool) -> Vec<String> {
        let overriding = self.overrides.iter().flat_map(|(key, _)| settings::named(key).unwrap_or_default());
        let overridden: Vec<_> =
            overriding.map(|it| if it.key == "context" { "total_context" } else { it.key }).collect();
        let typed = syntax::split(&self.arguments);
        let as_words = |(setting, text): (&settings::Setting, String)| {
            let flag = setting.flag.filter(|flag| setting.takes_value() && is_known(flag))?;
            let is_kept = setting.adds_up() || setting.key == "api_key_file";
            let is_replaced = !is_kept && typed.iter().any(|argument| argument.is_any(&[flag]));
            (!overridden.contains(&setting.key) && !is_replaced).then(|| [flag.to_owned(), text])
        };
        profile::variables().filter_map(as_words).flatten().chain(self.arguments.clone()).collect()
    }

    /// Everything, and the part of it that did not come from the profile.
    pub fn layers(&self) -> Result<(Layer, Layer)> {
        let here = std::env::current_dir().context("finding the current directory")?;
        let mut own = Layer::from_environment(&here)?;
        for (key, value) in &self.overrides {
            let mut layer = Layer::default();
            for setting in settings::named(key)? {
                layer.set(setting, value, &here).with_context(|| key.clone())?;
            }
            own = own.under(layer);
        }
        let own = own.under(Layer::from_arguments(&self.server_arguments(|_| true), &here)?.0);
        Ok((profile::read(&self.profile)?.over_defaults()?.under(own.clone()), own))
    }
}

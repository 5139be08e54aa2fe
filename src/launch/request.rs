//! A profile's name, and what overrides it.

use crate::profile::{self, Layer, Profile, settings};
use anyhow::{Context, Result};

/// What the user asked for.
#[derive(Clone, Debug)]
pub struct Request {
    /// A built-in profile's name, or a file.
    pub profile: String,
    /// Profile keys and their values, as in `("port", "8081")`.
    pub overrides: Vec<(String, String)>,
    /// llama-server's own arguments. They are passed as they are, and win over everything else.
    pub arguments: Vec<String>,
    /// Variables for the server, which win over the profile's `env`.
    pub variables: Vec<(String, String)>,
}

impl Request {
    pub fn new(profile: &str) -> Self {
        Self { profile: profile.to_owned(), overrides: Vec::new(), arguments: Vec::new(), variables: Vec::new() }
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.overrides.push((key.to_owned(), value.to_string()));
        self
    }

    /// As [`Self::with`], but it also wins over llama-server's own arguments.
    pub fn forcing(mut self, key: &str, value: impl ToString) -> Self {
        self.arguments = settings::without(&self.arguments, key);
        self.with(key, value)
    }

    /// Sets `AMBIENT_DISABLE`.
    pub fn disabling(mut self, features: &str) -> Self {
        self.variables.push(("AMBIENT_DISABLE".to_owned(), features.to_owned()));
        self
    }

    /// Whether the user set this key outside the profile.
    pub fn overrides(&self, key: &str) -> Result<bool> {
        Ok(self.layers()?.1.has(key))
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

    /// Everything, and the part of it that did not come from the profile.
    pub(super) fn layers(&self) -> Result<(Layer, Layer)> {
        let here = std::env::current_dir().context("finding the current directory")?;
        let mut own = Layer::from_environment(&here)?;
        for (key, value) in &self.overrides {
            let mut layer = Layer::default();
            layer.set(settings::require(key)?, value, &here).with_context(|| key.clone())?;
            own = own.under(layer);
        }
        let own = own.under(Layer::from_arguments(&self.arguments, &here)?.0);
        Ok((Layer::defaults()?.under_profile(profile::read(&self.profile)?).under(own.clone()), own))
    }
}

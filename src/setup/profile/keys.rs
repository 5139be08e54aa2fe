//! API keys. They reach the server through its environment, never through its arguments.

use super::{Passed, Profile, list, read_text};
use crate::base::hint::Hint;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

impl Profile {
    /// Every key that the server accepts; none if it is open.
    pub fn api_keys(&self) -> Result<Vec<String>> {
        self.api_keys_with(&[])
    }

    /// With those of every key file that the `further` arguments name, as the server adds them up.
    pub fn api_keys_with(&self, further: &[String]) -> Result<Vec<String>> {
        let mut keys: Vec<_> = self.api_key.iter().flat_map(|keys| list::items(keys)).collect();
        ensure!(self.api_key.is_none() || !keys.is_empty(), "the API key is empty");
        let passed = Passed::new(self, further).values("--api-key-file").into_iter().map(PathBuf::from);
        for path in self.api_key_file.clone().into_iter().chain(passed) {
            let listed = keys_in(&path).with_context(|| format!("the key file {}", path.display()));
            let new: Vec<_> =
                listed.hint("give one key a line")?.into_iter().filter(|key| !keys.contains(key)).collect();
            keys.extend(new);
        }
        ensure!(!keys.iter().any(|key| key.contains(char::is_control)), "an API key holds a control character");
        Ok(keys)
    }
}

fn keys_in(path: &Path) -> Result<Vec<String>> {
    let text = read_text(path)?;
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let keys: Vec<_> = lines.map(str::to_owned).collect();
    ensure!(!keys.is_empty(), "it holds no key");
    Ok(keys)
}

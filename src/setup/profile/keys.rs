//! API keys. They reach the server through its environment, never through its arguments.

use super::{Passed, Profile, list, read_text};
use crate::base::hint::Hint;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

impl Profile {
    /// Every key that the server accepts, with those of the key files among its `further` arguments; none if it is open.
    pub fn api_keys(&self, further: &[String]) -> Result<Vec<String>> {
        let mut keys: Vec<_> = self.api_key.iter().flat_map(|keys| list::items(keys)).collect();
        ensure!(self.api_key.is_none() || !keys.is_empty(), "the API key is empty");
        let passed = Passed::new(self, further).values("--api-key-file").into_iter().map(PathBuf::from);
        for path in self.api_key_file.clone().into_iter().chain(passed) {
            let listed = keys_in(&path).with_context(|| format!("the key file {}", path.display()));
            let mut listed = listed.hint("give one key a line")?;
            listed.retain(|key| !keys.contains(key));
            keys.extend(listed);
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

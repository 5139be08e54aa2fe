//! API keys. They reach the server through its environment, never through its arguments.

use super::{Profile, read_text};
use crate::hint::Hint;
use anyhow::{Context, Result, ensure};

impl Profile {
    /// Every key that the server accepts; none if it is open.
    pub fn api_keys(&self) -> Result<Vec<String>> {
        let mut keys: Vec<_> = self.api_key.iter().flat_map(|keys| keys.split(',')).map(str::to_owned).collect();
        if let Some(path) = &self.api_key_file {
            let listed = read_text(path).and_then(|text| {
                let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
                let listed: Vec<_> = lines.map(str::to_owned).collect();
                ensure!(!listed.is_empty(), "it holds no key");
                Ok(listed)
            });
            keys.extend(
                listed.with_context(|| format!("the key file {}", path.display())).hint("give one key a line")?,
            );
        }
        let fits_a_header = |key: &String| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(keys.iter().all(fits_a_header), "an API key is empty, or holds a space or a character outside ASCII");
        Ok(keys)
    }
}

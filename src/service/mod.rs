//! The systemd unit that keeps a supervised server running.

pub mod timer;

pub use crate::launch::systemd::notify_ready;

use crate::files;
use crate::hint::Hint;
use crate::home::Home;
use crate::launch::Request;
use crate::profile::settings;
use anyhow::{Context, Result, anyhow, ensure};
use std::path::{Path, PathBuf};

pub struct Unit<'a> {
    /// This program and its arguments.
    pub command: &'a [String],
    pub home: &'a Home,
    /// Where relative paths among llama-server's arguments start.
    pub directory: &'a Path,
    /// Makes it a system unit that runs as this user; `None` gives a user unit.
    pub user: Option<&'a str>,
}

impl Unit<'_> {
    /// The lines that say what runs, and where.
    fn execution(&self) -> Result<String> {
        let text = |path: &Path| path.to_str().map(str::to_owned).context("a path is not UTF-8");
        let (program, arguments) = self.command.split_first().context("there is no command")?;
        // systemd expands variables in arguments, but not in the program's path.
        let arguments = arguments.iter().map(|argument| quote(&argument.replace('$', "$$")));
        let command = [quote(program)].into_iter().chain(arguments).collect::<Vec<_>>().join(" ");
        let home = quote(&format!("AMBIENT_ENGINE_HOME={}", text(self.home.root())?));
        let directory = bare(&text(self.directory)?)?;
        Ok(format!("Environment={home}\nWorkingDirectory={directory}\nExecStart={command}\n"))
    }

    pub fn render(&self) -> Result<String> {
        let execution = self.execution()?;
        let (user, target) = match self.user {
            Some(user) => (format!("User={}\n", bare(user)?), "multi-user.target"),
            None => (String::new(), "default.target"),
        };
        Ok(format!(
            "# Written by `ambient-engine service`.
[Unit]
Description=ambient-engine: an OpenAI-compatible endpoint
After=network.target nvidia-persistenced.service
StartLimitIntervalSec=0

[Service]
Type=notify
{user}{execution}# The launcher bounds its own waits, and stops the server itself.
TimeoutStartSec=infinity
KillMode=mixed
OOMPolicy=continue
Restart=on-failure
RestartSec=30

[Install]
WantedBy={target}
"
        ))
    }
}

pub fn user_dir() -> Result<PathBuf> {
    Ok(dirs::config_dir().context("this user has no home directory")?.join("systemd/user"))
}

/// Saves a unit, and keeps a differing one that was there.
pub fn install<'a>(path: &'a Path, text: &str) -> Result<&'a Path> {
    if let Some(old) = std::fs::read(path).ok().filter(|old| old != text.as_bytes()) {
        let kept = files::with_suffix(path, ".old");
        files::write_atomically(&kept, &old)?;
        eprintln!("The unit that was there is now {}", kept.display());
    }
    files::write_atomically(path, text.as_bytes())?;
    Ok(path)
}

pub fn refuse_key(request: &Request) -> Result<()> {
    let flags = request.arguments.iter().filter_map(|argument| settings::by_flag(argument).map(|known| known.key));
    if flags.chain(request.overrides.iter().map(|(key, _)| key.as_str())).any(|key| key == "api_key") {
        return Err(anyhow!("every user can read a unit file, so it cannot hold a key")).hint("use --api-key-file");
    }
    Ok(())
}

/// One word of a setting that systemd splits and unescapes.
fn quote(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/-_.=:,".contains(letter);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        '%' => "%%".to_owned(),
        _ if letter.is_ascii_control() => format!("\\x{:02x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    format!("\"{}\"", word.chars().map(escape).collect::<String>())
}

/// The value of a setting that has no quoting.
fn bare(value: &str) -> Result<String> {
    let is_sayable = !value.contains(char::is_control) && !value.ends_with(['\\', ' ']);
    ensure!(is_sayable, "a unit file cannot hold {value:?}");
    Ok(value.replace('%', "%%"))
}

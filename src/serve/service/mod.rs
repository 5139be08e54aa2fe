//! The systemd unit that keeps a supervised server running.

pub mod cards;
pub mod timer;

use crate::base::files;
use crate::base::finding::Findings;
use crate::base::hint::Hint;
use crate::base::home::Home;
use crate::base::progress::say;
use crate::setup::Request;
use crate::setup::profile::syntax;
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

    /// With the server held to the card that has this UUID.
    pub fn render(&self, card: Option<&str>) -> Result<String> {
        let card = card.map(|uuid| format!("Environment={}\n", quote(&format!("CUDA_VISIBLE_DEVICES={uuid}"))));
        let execution = card.unwrap_or_default() + &self.execution()?;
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

/// SELinux does not let systemd itself run a program that is labelled as a user's file.
pub fn check_labels(program: &Path, findings: &mut Findings) {
    const SYSTEM_DIRS: [&str; 4] = ["/usr", "/bin", "/sbin", "/opt"];
    let is_enforcing = std::fs::read("/sys/fs/selinux/enforce").is_ok_and(|state| state.starts_with(b"1"));
    if is_enforcing && !SYSTEM_DIRS.iter().any(|dir| program.starts_with(dir)) {
        findings.warn(
            format!("SELinux will not let a system unit run {}, and it will fail with 203/EXEC", program.display()),
            "copy the program to /usr/local/bin and run `service` from there, or leave out --user for a user unit",
        );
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
        say!("The unit that was there is now {}", kept.display());
    }
    files::write_atomically(path, text.as_bytes())?;
    Ok(path)
}

pub fn refuse_key(request: &Request) -> Result<()> {
    let is_passed = |flag| syntax::split(&request.arguments).iter().any(|argument| argument.is_any(&[flag]));
    if is_passed("--api-key") || request.overrides.iter().any(|(key, _)| key == "api_key") {
        return Err(anyhow!("every user can read a unit file, so it cannot hold a key")).hint("use --api-key-file");
    }
    if is_passed("--hf-token") {
        return Err(anyhow!("every user can read a unit file, so it cannot hold a token"))
            .hint("set HF_TOKEN in the profile's `env`");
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

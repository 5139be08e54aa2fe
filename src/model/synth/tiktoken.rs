//! A vocabulary as tiktoken stores it: on each line, a token's bytes in Base64 and its rank.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use std::fs;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_TOKEN_BYTES: usize = 256;

/// The tokens, in the order of their ranks.
pub fn read(path: &Path) -> Result<Vec<Vec<u8>>> {
    ensure!(fs::metadata(path)?.len() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    parse(&fs::read_to_string(path)?)
}

fn parse(text: &str) -> Result<Vec<Vec<u8>>> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.trim().is_empty());
    let entry = |(number, line): (usize, &str)| {
        let (token, rank) = line.trim().split_once(char::is_whitespace).unwrap_or_default();
        let entry = rank.trim().parse::<usize>().ok().zip(STANDARD.decode(token).ok());
        let entry = entry.with_context(|| format!("line {number} is not a token in Base64 and its rank"))?;
        ensure!(entry.1.len() <= MAX_TOKEN_BYTES, "the token on line {number} has over {MAX_TOKEN_BYTES} bytes");
        Ok(entry)
    };
    let mut entries = lines.map(entry).collect::<Result<Vec<_>>>()?;
    entries.sort();
    let misplaced = entries.iter().enumerate().find(|(place, entry)| entry.0 != *place);
    ensure!(misplaced.is_none(), "the ranks do not count up from 0, from {} on", misplaced.map_or(0, |it| it.0));
    Ok(entries.into_iter().map(|entry| entry.1).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_come_back_however_the_lines_are_ordered_and_saved() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut token = |_| (0..random.usize(1..9)).map(|_| random.u8(..)).collect::<Vec<_>>();
            let tokens: Vec<_> = (0..20).map(&mut token).collect();
            let (gap, ending) =
                (random.choice([" ", "\t", "  "]).unwrap(), random.choice(["\n", " \r\n\r\n"]).unwrap());
            let line = |(rank, token)| format!("{}{gap}{rank}{ending}", STANDARD.encode(token));
            let mut lines: Vec<_> = tokens.iter().enumerate().map(line).collect();
            random.shuffle(&mut lines);
            assert_eq!(parse(&format!("\u{feff}{}", lines.concat())).unwrap(), tokens, "seed {seed}");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, message) in [("YQ== 0\n{", "line 2"), ("?? 0", "line 1"), ("YQ== 0\nYg== 2", "from 1 on")] {
            assert!(parse(text).unwrap_err().to_string().contains(message), "{text}");
        }
    }
}

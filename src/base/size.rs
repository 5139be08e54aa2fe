//! Sizes as people write them. Every prefix is a power of 1,024.

use anyhow::{Context, Result};
use parse_size::{ByteSuffix, Config};

const MIB: u64 = 1 << 20;

/// `4096` or `128k`.
pub fn tokens(text: &str) -> Result<u64> {
    let count = Config::new().with_binary().with_byte_suffix(ByteSuffix::Deny).parse_size(text.trim());
    count.ok().context("write a number of tokens, such as 4096 or 128k")
}

/// `24G` or `512M`; a bare number is MiB.
pub fn mib(text: &str) -> Result<u64> {
    let bytes = Config::new().with_binary().with_default_factor(MIB).parse_size(text.trim());
    Ok(bytes.ok().context("write a number of MiB, or a size such as 24G")? / MIB)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_are_read() {
        assert_eq!(["4096", "128k", " 32K", "1m"].map(|text| tokens(text).unwrap()), [4096, 131_072, 32_768, 1 << 20]);
        assert_eq!(["24G", "24 GiB", "24gb", "24576"].map(|text| mib(text).unwrap()), [24_576; 4]);
        assert_eq!(["1.5G", "512M"].map(|text| mib(text).unwrap()), [1536, 512]);
        assert!(["", "k", "-1", "12kb", "lots", "1e99"].iter().all(|text| tokens(text).is_err()));
    }

    #[test]
    fn a_prefix_multiplies_any_number() {
        let mut random = fastrand::Rng::with_seed(0);
        for number in (0..200).map(|_| random.u64(..1 << 24)) {
            assert_eq!(tokens(&format!("{number}k")).unwrap(), number << 10);
            assert_eq!(
                (mib(&format!("{number}G")).unwrap(), mib(&number.to_string()).unwrap()),
                (number << 10, number)
            );
        }
    }
}

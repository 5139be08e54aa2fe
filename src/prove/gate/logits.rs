//! The file of log-probabilities that llama-perplexity writes, and the figures that follow from it.

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

const MAGIC: &[u8; 8] = b"_logits_";
/// The file cuts a row off at 16 nats under its peak, so what lies below this says nothing.
const FLOOR: f32 = -16.0;

/// After the header come each chunk's tokens, and then a row for each token in a chunk's second half.
pub struct Logits {
    file: BufReader<File>,
    vocabulary: usize,
    /// The token that each row should have foreseen.
    next_tokens: Vec<usize>,
}

impl Logits {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(File::open(path).context("it wrote no logits")?);
        let length = file.get_ref().metadata()?.len();
        let mut magic = [0; MAGIC.len()];
        file.read_exact(&mut magic).context("its logits are cut short")?;
        ensure!(&magic == MAGIC, "its logits are in an unknown format");
        let mut number = || {
            let mut bytes = [0; 4];
            file.read_exact(&mut bytes).context("its logits are cut short")?;
            anyhow::Ok(u32::from_le_bytes(bytes) as usize)
        };
        let (chunk, vocabulary, chunks) = (number()?, number()?, number()?);
        let (unscored, row_bytes) = (chunk / 2 + 1, row_bytes(vocabulary) as u128);
        let expected = 20 + chunks as u128 * (4 * chunk as u128 + chunk.saturating_sub(unscored) as u128 * row_bytes);
        ensure!(u128::from(length) == expected, "its logits have {length} of {expected} bytes; is the disk full?");

        let tokens = (0..chunks * chunk).map(|_| number()).collect::<Result<Vec<_>>>()?;
        let next_tokens: Vec<_> = (0..tokens.len()).filter(|at| at % chunk >= unscored).map(|at| tokens[at]).collect();
        let is_sound = !next_tokens.is_empty() && next_tokens.iter().all(|&token| token < vocabulary);
        ensure!(is_sound, "its logits are in an unknown format");
        Ok(Self { file, vocabulary, next_tokens })
    }

    pub fn perplexity(mut self) -> Result<f64> {
        let mut surprise = 0.0;
        for token in self.next_tokens.clone() {
            surprise -= f64::from(self.next_row()?[token]);
        }
        Ok((surprise / self.next_tokens.len() as f64).exp())
    }

    /// Each token's Kullback-Leibler divergence, in nats. NaN on either side gives NaN.
    pub fn divergences_from(mut self, mut reference: Self) -> Result<Vec<f64>> {
        let is_same_text = (self.vocabulary, &self.next_tokens) == (reference.vocabulary, &reference.next_tokens);
        ensure!(is_same_text, "it splits the text into other tokens than the reference does");
        let rows = self.next_tokens.len();
        let divergence = |_| {
            let (expected, found) = (reference.next_row()?, self.next_row()?);
            let weighty =
                expected.into_iter().zip(found).filter(|(expected, _)| *expected > FLOOR || expected.is_nan());
            let terms = weighty.map(|(expected, found)| expected.exp() * (expected - found));
            let sum: f64 = terms.map(f64::from).sum();
            // Rounding may leave the same logits a hair under zero.
            Ok(if sum < 0.0 { 0.0 } else { sum })
        };
        (0..rows).map(divergence).collect()
    }

    /// The log-probability of each token of the vocabulary.
    fn next_row(&mut self) -> Result<Vec<f32>> {
        let mut bytes = vec![0; row_bytes(self.vocabulary)];
        self.file.read_exact(&mut bytes)?;
        let [step, lowest] = [0, 1].map(|index| f32::from_le_bytes(bytes.as_chunks().0[index]));
        let levels = &bytes[8..].as_chunks().0[..self.vocabulary];
        Ok(levels.iter().map(|&level| lowest + step * f32::from(u16::from_le_bytes(level))).collect())
    }
}

/// Two floats, then 16 bits for each token of a vocabulary that is padded to an even size.
pub fn row_bytes(vocabulary: usize) -> usize {
    8 + 2 * vocabulary.next_multiple_of(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Chunks of four tokens, so that each has one row, which foresees token 0.
    fn file_of(rows: &[Vec<f32>]) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend([4, rows[0].len(), rows.len()].iter().flat_map(|&number| (number as u32).to_le_bytes()));
        bytes.extend(rows.iter().flat_map(|_| [1u32, 1, 1, 0]).flat_map(u32::to_le_bytes));
        for row in rows {
            let (start, step) = (bytes.len(), 16.0 / 65535.0);
            let lowest = if row[0].is_nan() { f32::NAN } else { FLOOR };
            bytes.extend([step, lowest].into_iter().flat_map(f32::to_le_bytes));
            bytes.extend(row.iter().flat_map(|share| (((share.ln() - FLOOR) / step).round() as u16).to_le_bytes()));
            bytes.resize(start + row_bytes(row.len()), 0);
        }
        bytes
    }

    fn open(bytes: &[u8]) -> Result<Logits> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        Logits::open(file.path())
    }

    fn divergence(reference: &[Vec<f32>], other: &[Vec<f32>]) -> Result<f64> {
        let tokens = open(&file_of(other))?.divergences_from(open(&file_of(reference))?)?;
        Ok(tokens.iter().sum::<f64>() / tokens.len() as f64)
    }

    #[test]
    fn the_figures_are_those_of_the_distributions() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (count, vocabulary) = (random.usize(1..6), random.usize(2..12));
            let mut row = || {
                let weights: Vec<_> = (0..vocabulary).map(|_| 0.01 + random.f32()).collect();
                weights.iter().map(|weight| weight / weights.iter().sum::<f32>()).collect::<Vec<_>>()
            };
            let [reference, other] = [(); 2].map(|()| (0..count).map(|_| row()).collect::<Vec<_>>());

            let terms = reference.concat().into_iter().zip(other.concat()).map(|(p, q)| f64::from(p * (p / q).ln()));
            let expected = terms.sum::<f64>() / count as f64;
            assert!((divergence(&reference, &other).unwrap() - expected).abs() < 1e-3, "seed {seed}");
            assert_eq!(divergence(&other, &other).unwrap(), 0.0);

            let expected = other.iter().map(|row| f64::from(row[0])).product::<f64>().powf(-1.0 / count as f64);
            let found = open(&file_of(&other)).unwrap().perplexity().unwrap();
            assert!((found / expected - 1.0).abs() < 1e-3, "seed {seed}");
        }
    }

    #[test]
    fn what_is_no_number_or_another_text_is_never_close() {
        let (sound, broken) = ([vec![0.5, 0.5]], [vec![f32::NAN, f32::NAN]]);
        assert!(divergence(&sound, &broken).unwrap().is_nan() && divergence(&broken, &sound).unwrap().is_nan());
        assert!(divergence(&sound, &[vec![0.5, 0.25, 0.25]]).unwrap_err().to_string().contains("other tokens"));
    }

    #[test]
    fn a_file_that_is_cut_short_or_has_absurd_counts_is_refused() {
        let whole = file_of(&[vec![0.5, 0.25, 0.25], vec![0.25, 0.25, 0.5]]);
        assert!(open(&whole).is_ok() && (0..whole.len()).all(|length| open(&whole[..length]).is_err()));
        for at in [0, 8, 12, 16, 32] {
            let mut bytes = whole.clone();
            bytes[at..at + 4].fill(0xff);
            assert!(open(&bytes).is_err(), "at {at}");
        }
    }
}

//! Which card a build can and should run on. `doctor`, `up`, `launch`, `import` and the drop-in all ask here.

use super::backend::Backend;
use super::store::Manifest;
use crate::base::gpu::{self, Card, Inventory, driver_hint};
use crate::base::hint::{Hint, hinted};
use crate::base::vulkan;
use anyhow::{Context, Result, anyhow};

/// ggml's option. From CUDA 12.8 it packs kernels in a way that drivers before 550 cannot unpack.
pub const COMPRESSION: &str = "GGML_CUDA_COMPRESSION_MODE";
const REBUILD: &str = "`ambient-engine up` builds for this machine";

#[derive(Default)]
pub struct Wish<'a> {
    /// `None` for a server from elsewhere, which may run on anything.
    pub build: Option<&'a Manifest>,
    /// The value of `CUDA_VISIBLE_DEVICES`.
    pub visible: Option<&'a str>,
    /// The cards that already serve.
    pub taken: Vec<&'a str>,
}

pub struct CardChoice {
    pub card: Card,
    /// Why other cards were passed over, and what a number was taken to mean.
    pub remarks: Vec<String>,
}

/// The GPU that is served through Vulkan unless the user says otherwise. A broken NVIDIA driver is to be mended, and
/// not passed over for the processor's own GPU.
pub fn gpu_in_place_of_nvidia(visible: Option<&str>) -> Option<vulkan::Device> {
    let has_no_card = gpu::query().is_ok_and(|gpus| gpus.is_none_or(|gpus| gpus.cards.is_empty()));
    has_no_card.then(|| vulkan::choose(vulkan::devices(), visible).ok()).flatten()
}

/// The leading numbers of a dotted version, which compare in the right order.
pub fn numbers(version: &str) -> Vec<u32> {
    version.trim().split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

/// The first series of drivers that runs this toolkit's native code.
pub fn oldest_driver(cuda: &str, is_compressed: bool) -> u32 {
    match numbers(cuda) {
        release if release >= vec![13] => 580,
        release if release >= vec![12, 8] && is_compressed => 550,
        release if release >= vec![12] => 525,
        _ => 450,
    }
}

/// Native code runs on later cards of its generation, except that ggml compiles the twelfth's for one card alone.
pub fn runs_on(built: u32, card: u32) -> bool {
    built == card || (built / 10 == card / 10 && built < card && built < 120)
}

impl Inventory {
    /// The first visible card. Without that variable, the emptiest that suits the build and does not serve yet.
    pub fn judge(self, wish: &Wish) -> Result<CardChoice> {
        let build = wish.build.filter(|build| build.backend == Backend::Cuda);
        build.map(|build| check_driver(build, &self.driver)).transpose()?;
        let suiting = |card: Result<Card>| card.and_then(|card| check_card(build, card));
        if let Some(visible) = wish.visible {
            let (card, remark) = self.named(visible)?;
            return Ok(CardChoice { card: suiting(card)?, remarks: Vec::from_iter(remark) });
        }
        let (mut usable, mut refusals) = (Vec::new(), Vec::new());
        for card in self.cards.into_iter().map(suiting) {
            card.map_or_else(|error| refusals.push(error), |card| usable.push(card));
        }
        let merit = |card: &Card| (!wish.taken.contains(&card.uuid.as_str()), card.free_bytes);
        match usable.into_iter().rev().max_by_key(merit) {
            Some(card) => Ok(CardChoice { card, remarks: refusals.iter().map(|error| format!("{error:#}")).collect() }),
            None => Err(refusals.pop().unwrap_or_else(|| {
                hinted(anyhow!("the NVIDIA driver sees no card"), "in a container, pass the GPU through")
            })),
        }
    }

    fn named(mut self, visible: &str) -> Result<(Result<Card>, Option<String>)> {
        let first = visible.split(',').next().unwrap_or_default().trim();
        let has_uuid = |card: &Result<Card>| card.as_ref().is_ok_and(|card| card.uuid.starts_with(first));
        let number = first.parse().ok().filter(|&number: &usize| number < self.cards.len());
        let index = number.or_else(|| self.cards.iter().position(has_uuid).filter(|_| first.starts_with("GPU-")));
        let index = index.with_context(|| format!("CUDA_VISIBLE_DEVICES={visible:?} names no card"));
        let card = self.cards.remove(index.hint("`ambient-engine doctor` lists the UUIDs")?);
        // CUDA counts from the fastest card, so the two orders differ only among unlike cards.
        let is_unsure = |card: &&Card| {
            number.is_some()
                && self.cards.iter().any(|other| !other.as_ref().is_ok_and(|other| other.name == card.name))
        };
        let remark = card.as_ref().ok().filter(is_unsure).map(|Card { name, uuid, .. }| {
            format!("CUDA_VISIBLE_DEVICES={first} is taken as nvidia-smi counts, so it is the {name}, {uuid}")
        });
        Ok((card, remark))
    }
}

fn check_driver(build: &Manifest, driver: &str) -> Result<()> {
    let Some(cuda) = &build.cuda else { return Ok(()) };
    let oldest = oldest_driver(cuda, build.defines.get(COMPRESSION).is_none_or(|mode| mode != "none"));
    if numbers(driver) >= vec![oldest] {
        return Ok(());
    }
    let error = anyhow!("build {} needs driver {oldest} or newer, and this machine has {driver}", build.id);
    Err(hinted(error, format!("{REBUILD}; or {}", driver_hint())))
}

fn check_card(build: Option<&Manifest>, card: Card) -> Result<Card> {
    let has_code = |build: &&Manifest| build.architectures.iter().any(|&built| runs_on(built, card.architecture));
    // A manifest that lists no architecture rules no card out.
    let Some(build) = build.filter(|build| !build.architectures.is_empty() && !has_code(build)) else {
        return Ok(card);
    };
    Err(hinted(anyhow!("build {} has no code for the {} (sm_{})", build.id, card.name, card.architecture), REBUILD))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(visible: Option<&str>, taken: &[&str]) -> Option<String> {
        let card = |uuid: &str, free_bytes| {
            Ok(Card { uuid: uuid.to_owned(), name: "card".to_owned(), architecture: 86, total_bytes: 24, free_bytes })
        };
        let inventory = Inventory { driver: "550".to_owned(), cards: vec![card("GPU-aa11", 3), card("GPU-bb22", 20)] };
        inventory.judge(&Wish { build: None, visible, taken: taken.to_vec() }).ok().map(|verdict| verdict.card.uuid)
    }

    #[test]
    fn the_visible_card_wins_over_a_free_one_and_that_over_the_emptiest() {
        assert_eq!(chosen(None, &[]).unwrap(), "GPU-bb22");
        assert_eq!(chosen(None, &["GPU-bb22"]).unwrap(), "GPU-aa11");
        assert_eq!(chosen(Some("0,1"), &["GPU-aa11"]).unwrap(), "GPU-aa11");
        assert_eq!(chosen(Some("GPU-aa"), &[]).unwrap(), "GPU-aa11");
        assert_eq!(chosen(Some(""), &[]), None);
        assert_eq!(chosen(Some("2"), &[]), None);
    }

    #[test]
    fn code_runs_upwards_within_a_generation() {
        let pairs = [(86, 86), (86, 89), (89, 86), (89, 90), (120, 120), (120, 121), (86, 61)];
        assert_eq!(pairs.map(|(built, card)| runs_on(built, card)), [true, true, false, false, true, false, false]);
    }
}

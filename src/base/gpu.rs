//! NVIDIA cards, as the driver's management library reports them.

use super::hint::{Hint, hinted};
use super::host;
use anyhow::{Context, Result, anyhow};
use nvml_wrapper::{Nvml, error::NvmlError};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;

/// Where WSL mounts the Windows driver's libraries. Root and systemd often lack it on their search paths.
const WSL_LIBRARY: &str = "/usr/lib/wsl/lib/libnvidia-ml.so.1";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpus {
    /// As in `550.54.15`.
    pub driver: String,
    pub cards: Vec<Card>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    /// `GPU-…`, which CUDA_VISIBLE_DEVICES accepts. NVML's indices need not match CUDA's.
    pub uuid: String,
    pub name: String,
    /// The compute capability without its dot, as in 86.
    pub architecture: u32,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// What the driver says, with the cards that do not answer.
pub struct Inventory {
    pub driver: String,
    /// In `nvidia-smi`'s order.
    pub cards: Vec<Result<Card>>,
}

/// `None` where no NVIDIA driver is installed; an error where one is installed and does not work.
/// A card that does not answer is left out, unless none does.
pub fn query() -> Result<Option<Gpus>> {
    let Some(Inventory { driver, mut cards }) = inventory()? else { return Ok(None) };
    if cards.iter().any(Result::is_ok) {
        cards.retain(Result::is_ok);
    }
    Ok(Some(Gpus { driver, cards: cards.into_iter().collect::<Result<_>>()? }))
}

pub(super) fn library() -> Result<Nvml, NvmlError> {
    Nvml::init().or_else(|error| match error {
        NvmlError::LibloadingError(_) => Nvml::builder().lib_path(OsStr::new(WSL_LIBRARY)).init(),
        error => Err(error),
    })
}

pub fn inventory() -> Result<Option<Inventory>> {
    match library().and_then(|nvml| describe(&nvml)) {
        Ok(inventory) => Ok(Some(inventory)),
        Err(NvmlError::LibloadingError(_)) => Ok(None),
        Err(error) => Err(explain(&error)),
    }
}

/// The driver and its cards, of which there is at least one.
pub fn require() -> Result<Gpus> {
    let gpus = query()?.context("no NVIDIA driver was found").hint(driver_hint())?;
    if gpus.cards.is_empty() {
        return Err(hinted(anyhow!("the NVIDIA driver sees no card"), "in a container, pass the GPU through"));
    }
    Ok(gpus)
}

/// How to get a driver on this kind of host.
pub fn driver_hint() -> &'static str {
    if host::is_wsl() {
        "install or update the NVIDIA driver in Windows, never inside WSL"
    } else {
        "install NVIDIA driver 550 or newer from your distribution, then reboot"
    }
}

fn describe(nvml: &Nvml) -> Result<Inventory, NvmlError> {
    let card = |index| -> Result<Card, NvmlError> {
        let device = nvml.device_by_index(index)?;
        let (capability, memory) = (device.cuda_compute_capability()?, device.memory_info()?);
        Ok(Card {
            uuid: device.uuid()?,
            name: device.name()?,
            architecture: (capability.major * 10 + capability.minor).unsigned_abs(),
            total_bytes: memory.total,
            free_bytes: memory.free,
        })
    };
    let silent = |index, error| hinted(anyhow!("card {index} does not answer: {error}"), "see what `nvidia-smi` says");
    let cards = (0..nvml.device_count()?).map(|index| card(index).map_err(|error| silent(index, error))).collect();
    Ok(Inventory { driver: nvml.sys_driver_version()?, cards })
}

fn explain(error: &NvmlError) -> anyhow::Error {
    let (cause, remedy) = match error {
        NvmlError::LibRmVersionMismatch => {
            ("driver/library version mismatch".to_owned(), "the driver was upgraded while in use: reboot")
        }
        NvmlError::DriverNotLoaded => (
            "its kernel module is not loaded".to_owned(),
            "reboot, or run `sudo modprobe nvidia nvidia-uvm`; in a container, pass the GPU through",
        ),
        other => (other.to_string(), "see what `nvidia-smi` says"),
    };
    hinted(anyhow!("the NVIDIA driver does not work: {cause}"), remedy)
}

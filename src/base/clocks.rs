//! A card's memory clock and PCIe link, and what to do where one is low.

use super::finding::Findings;
use super::gpu;
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::{Nvml, error::NvmlError};
use serde::Serialize;
use std::fmt;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// A desktop alone can keep a slowly clocked card half busy.
const BUSY_PERCENT: u32 = 70;
/// A clock this near its most is only rounded.
const FULL_SHARE: f64 = 0.99;
/// The power state P2 takes a few hundredths off the memory clock, so anything lower has another cause.
const P2_SHARE: f64 = 0.9;
const READ_EVERY: Duration = Duration::from_millis(250);

const LIFT_P2: &str = "CUDA holds a GeForce card in the power state P2; to lift that without root, set the key \
    0x166c5e to 0 for llama-server in a profile in ~/.nv/nvidia-application-profiles-rc.d/";
const FREE_CLOCK: &str = "undo a locked clock with `sudo nvidia-smi --reset-memory-clocks`, keep \
    CUDA_DISABLE_PERF_BOOST from the server, and look for a limit in `nvidia-smi -q -d PERFORMANCE`";
const RAISE_GENERATION: &str = "set the slot's PCIe speed to Auto in the firmware, and do without a riser";
const WIDEN_LINK: &str = "unless the card is built with fewer lanes, seat it in the x16 slot nearest the processor, \
    and see that no other card or drive shares those lanes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Level {
    pub current: u32,
    pub max: u32,
}

/// Each is `None` where the driver does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Clocks {
    pub memory_mhz: Option<Level>,
    pub pcie_generation: Option<Level>,
    pub pcie_lanes: Option<Level>,
    pub under_load: bool,
}

impl Clocks {
    /// `None` where the driver tells nothing of the card with this UUID.
    pub fn now(uuid: &str) -> Option<Self> {
        Self::read(&gpu::library().ok()?, uuid)
    }

    fn read(nvml: &Nvml, uuid: &str) -> Option<Self> {
        type Answer = Result<u32, NvmlError>;
        let level = |current: Answer, max: Answer| {
            Some(Level { current: current.ok()?, max: max.ok()? }).filter(|it| it.current > 0 && it.max > 0)
        };
        let card = nvml.device_by_uuid(uuid).ok()?;
        let clocks = Self {
            under_load: card.utilization_rates().is_ok_and(|rates| rates.gpu >= BUSY_PERCENT),
            memory_mhz: level(card.clock_info(Clock::Memory), card.max_clock_info(Clock::Memory)),
            pcie_generation: level(card.current_pcie_link_gen(), card.max_pcie_link_gen()),
            pcie_lanes: level(card.current_pcie_link_width(), card.max_pcie_link_width()),
        };
        clocks.memory_mhz.or(clocks.pcie_generation).or(clocks.pcie_lanes).map(|_| clocks)
    }

    /// An idle card lowers its clock and its link to save power, so it has no findings.
    pub fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        let share = |level: Level| f64::from(level.current) / f64::from(level.max);
        let low = |level: Option<Level>| level.filter(|&it| self.under_load && share(it) < FULL_SHARE);
        if let Some(share) = low(self.memory_mhz).map(share) {
            let loss = 100.0 * (1.0 - share);
            let message = format!("the memory clock is {loss:.1}% under its most, which slows decoding nearly as much");
            findings.warn(message, if share >= P2_SHARE { LIFT_P2 } else { FREE_CLOCK });
        }
        let cost = "which slows loading and the copies of checkpoints";
        if let Some(Level { current, max }) = low(self.pcie_generation) {
            findings.warn(format!("the PCIe link runs at generation {current} of {max}, {cost}"), RAISE_GENERATION);
        }
        if let Some(Level { current, max }) = low(self.pcie_lanes) {
            findings.warn(format!("the PCIe link has {current} of {max} lanes, {cost}"), WIDEN_LINK);
        }
        findings
    }
}

impl fmt::Display for Clocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.memory_mhz.map(|it| format!("memory at {} of {} MHz", it.current, it.max)),
            self.pcie_generation.map(|it| format!("PCIe generation {} of {}", it.current, it.max)),
            self.pcie_lanes.map(|it| format!("{} of {} lanes", it.current, it.max)),
        ];
        let when = if self.under_load { "under load" } else { "not under load, so not judged" };
        write!(f, "{} ({when})", Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}

/// Reads a card until it is finished or dropped.
pub struct Watch {
    stop: Sender<()>,
    reader: JoinHandle<Vec<Clocks>>,
}

impl Watch {
    pub fn start(uuid: &str) -> Self {
        let (uuid, (stop, stopped)) = (uuid.to_owned(), mpsc::channel());
        let reader = thread::spawn(move || {
            let Ok(nvml) = gpu::library() else { return Vec::new() };
            let mut readings = Vec::from_iter(Clocks::read(&nvml, &uuid));
            while stopped.recv_timeout(READ_EVERY) == Err(RecvTimeoutError::Timeout) {
                readings.extend(Clocks::read(&nvml, &uuid));
            }
            readings
        });
        Self { stop, reader }
    }

    pub fn finish(self) -> Option<Clocks> {
        drop(self.stop);
        typical(self.reader.join().ok()?)
    }
}

/// The median of the readings under load, if there are any, since a card takes a moment to wake.
fn typical(mut readings: Vec<Clocks>) -> Option<Clocks> {
    if readings.iter().any(|reading| reading.under_load) {
        readings.retain(|reading| reading.under_load);
    }
    readings.sort_unstable();
    readings.get(readings.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_idle_readings_nor_a_waking_cards_stand_for_a_run() {
        let at = |current, under_load| Clocks {
            memory_mhz: Some(Level { current, max: 10_501 }),
            pcie_generation: None,
            pcie_lanes: None,
            under_load,
        };
        let (idle, waking, working) = (at(405, false), at(810, true), at(10_251, true));
        assert_eq!(typical(vec![idle, idle, working, waking, working, idle, idle]), Some(working));
        assert_eq!(typical(vec![idle]), Some(idle));
        assert_eq!(typical(Vec::new()), None);
    }
}

//! What a server holds, and loads that make it hold more.

use super::Contender;
use crate::prove::workload::{Room, Scale, Wire, merged, streamed};
use anyhow::Result;
use serde::Serialize;
use serde_json::json;

const SOAK_READINGS: usize = 8;
const ABORT_EVERY: usize = 7;
const TRIM_EVERY: usize = 30;

#[derive(Debug, Serialize)]
pub struct Reading {
    pub after: String,
    /// `None` without an NVIDIA card.
    pub device_mib: Option<u64>,
    pub host_mib: Option<u64>,
}

/// `None` for a server that is not ours.
pub fn read(contender: &Contender, after: &str) -> Option<Reading> {
    let Contender::Local { running: Some(server), .. } = contender else { return None };
    Some(Reading { after: after.to_owned(), device_mib: server.device_mib(), host_mib: server.host_mib() })
}

/// Many short turns at a steady depth, some of them abandoned. A leak shows as readings that keep rising.
pub fn soak(contender: &mut Contender, mut rooms: Vec<Room>, turns: usize) -> Result<Vec<Reading>> {
    let fields = |max_tokens: u64| merged(streamed(Wire::Plain.fields()), json!({"max_tokens": max_tokens}));
    let (count, mut readings) = (rooms.len(), Vec::new());
    for turn in 1..=turns {
        let room = &mut rooms[turn % count];
        room.speak();
        if (turn / count + 1).is_multiple_of(TRIM_EVERY) {
            room.trim(TRIM_EVERY);
        }
        contender.serve(|endpoint| match turn % ABORT_EVERY {
            0 => endpoint.abandon(&room.request(&fields(100))),
            _ => endpoint.require(&room.request(&fields(2))).map(drop),
        })?;
        if turn.is_multiple_of(turns.div_ceil(SOAK_READINGS)) || turn == turns {
            readings.extend(read(contender, &format!("{turn} soak turns")));
        }
    }
    Ok(readings)
}

/// Fills every slot, with conversations enough between them to fill the checkpoint pool.
pub fn fill(contender: &mut Contender, scale: &Scale, session: u64, slots: u64) -> Result<Option<Reading>> {
    contender.serve(|endpoint| {
        for number in 0..slots + 2 {
            let long = if number < slots { Scale::CEILING } else { Scale::BASE_PROMPT };
            for (offset, depth) in [(0, scale.shrink(long)), (1, 200)] {
                endpoint.require(&scale.room_at(session + 2 * number + offset, depth).prose_request(32))?;
            }
        }
        Ok(())
    })?;
    Ok(read(contender, "filling every slot"))
}

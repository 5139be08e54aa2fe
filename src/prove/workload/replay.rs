//! Every way in which ambient changes its prompt, one after another.

use super::{Endpoint, Reply, Room, Scale, decision};
use crate::base::progress::Progress;
use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

/// An endpoint whose first calls all fail is not asked the rest.
const HOPELESS_AFTER: usize = 3;
/// The calls that are neither ordinary nor a room's first.
const SPECIAL_CALLS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    #[display("cold start")]
    Cold,
    #[display("new room")]
    NewRoom,
    #[display("ordinary turn")]
    Ordinary,
    #[display("after an abort")]
    AfterAbort,
    #[display("notes edit")]
    NotesEdit,
    #[display("change of room")]
    OtherRoom,
    #[display("full history")]
    Reload,
    #[display("history trim")]
    Trim,
    #[display("silence cut")]
    Silence,
}

pub struct Call {
    pub event: Event,
    pub reply: Reply,
}

pub struct Replay<'a> {
    pub endpoint: &'a Endpoint,
    pub scale: Scale,
    /// The request's fields, less its messages.
    pub fields: Value,
    pub session: u64,
    pub turns: usize,
    /// How many rooms take the ordinary turns in rotation.
    pub rooms: usize,
}

impl Replay<'_> {
    pub fn run(&self) -> Result<Vec<Call>> {
        let (scale, mut calls, mut progress) = (&self.scale, Vec::<Call>::new(), Progress::steps("Replaying"));
        let total = (self.rooms + 1 + self.turns + SPECIAL_CALLS) as u64;
        let mut call = |event, room: &Room| -> Result<u64> {
            if calls.len() == HOPELESS_AFTER && calls.iter().all(|call| decision::read(&call.reply).is_err()) {
                return Ok(0);
            }
            let reply = self.endpoint.ask(&room.request(&self.fields))?;
            let prompt_tokens = reply.prompt_tokens.unwrap_or(scale.shrink(Scale::TYPICAL_PROMPT));
            calls.push(Call { event, reply });
            progress.set(calls.len() as u64, total);
            Ok(prompt_tokens)
        };

        let mut rooms: Vec<_> = (0..self.rooms).map(|number| scale.room(self.session, number as u64)).collect();
        for (number, room) in rooms.iter().enumerate() {
            call(if number == 0 { Event::Cold } else { Event::NewRoom }, room)?;
        }
        for turn in 0..self.turns {
            let room = &mut rooms[turn % self.rooms];
            room.speak();
            call(Event::Ordinary, room)?;
        }

        let (room, mut guest) = (&mut rooms[0], scale.room(self.session, self.rooms as u64));
        room.speak();
        self.endpoint.abandon(&room.request(&self.fields))?;
        room.speak();
        call(Event::AfterAbort, room)?;
        room.edit_notes();
        call(Event::NotesEdit, room)?;

        call(Event::NewRoom, &guest)?;
        room.speak();
        let prompt_tokens = call(Event::OtherRoom, room)?;
        guest.speak();
        call(Event::OtherRoom, &guest)?;

        room.recall(scale.lines(scale.shrink(Scale::CEILING).saturating_sub(prompt_tokens)));
        call(Event::Reload, room)?;
        room.trim(scale.lines(scale.shrink(Scale::CEILING - Scale::AFTER_TRIM)).max(1));
        call(Event::Trim, room)?;
        room.fall_silent();
        call(Event::Silence, room)?;
        Ok(calls)
    }
}

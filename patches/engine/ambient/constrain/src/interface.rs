//! What the engine calls. `interface.h` declares it, and says what each function expects.

use crate::follower::Follower;
use crate::library::Library;
use crate::reply;
use crate::vocabulary::{Kind, Token, Vocabulary};
use anyhow::Result;
use std::ffi::{OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::panic::AssertUnwindSafe;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Text {
    start: *const u8,
    length: usize,
}

#[repr(C)]
pub struct Piece {
    text: Text,
    kind: u8,
}

#[repr(u8)]
enum Part {
    Error,
    Unheld,
    Thought,
    Answer,
    ToolName,
    Arguments,
}

#[repr(C)]
pub struct Caller {
    context: *mut c_void,
    receive: extern "C" fn(*mut c_void, Part, Text),
    is_abandoned: extern "C" fn(*mut c_void) -> bool,
}

impl Text {
    fn bytes(&self) -> &[u8] {
        // SAFETY: The caller passes a range that it owns for the length of the call.
        if self.length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.start, self.length) } }
    }
}

impl Caller {
    fn send(&self, part: Part, text: &str) {
        (self.receive)(self.context, part, Text { start: text.as_ptr(), length: text.len() });
    }

    fn has_left(&self) -> bool {
        (self.is_abandoned)(self.context)
    }

    /// An error or a panic is sent to the caller, who then ignores the result.
    fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        let result = llguidance::panic_utils::catch_unwind(AssertUnwindSafe(work));
        result.map_err(|error| self.send(Part::Error, format!("{error:#}").lines().next().unwrap_or_default())).ok()
    }
}

type Following = Follower<'static>;

#[unsafe(no_mangle)]
unsafe extern "C" fn ambient_library(pieces: *const Piece, count: usize, trial_program: Text) -> Box<Library> {
    let kinds = [Kind::Text, Kind::Control, Kind::Ending];
    // SAFETY: The caller passes so many pieces.
    let pieces = unsafe { std::slice::from_raw_parts(pieces, count) };
    let tokens = pieces.iter().map(|piece| (kinds[usize::from(piece.kind)], piece.text.bytes().to_owned())).collect();
    Box::new(Library::new(Vocabulary::new(tokens), OsStr::from_bytes(trial_program.bytes()).into()))
}

#[unsafe(no_mangle)]
extern "C" fn ambient_follow(
    library: &'static Library,
    demand: Text,
    start: Text,
    caller: &Caller,
) -> Option<Box<Following>> {
    caller.guard(|| {
        let plan = library.plan(demand.bytes(), &|| caller.has_left())?;
        plan.design.unheld.iter().for_each(|place| caller.send(Part::Unheld, place));
        Ok(Box::new(Follower::new(&library.vocabulary, plan, &String::from_utf8_lossy(start.bytes()))?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ambient_allows(follower: &mut Following, token: Token, caller: &Caller) -> bool {
    caller.guard(|| follower.allows(token)).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn ambient_mask(follower: &mut Following, caller: &Caller) -> *const u32 {
    caller.guard(|| Ok(follower.mask()?.as_ptr())).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn ambient_accept(follower: &mut Following, token: Token, caller: &Caller) {
    caller.guard(|| follower.accept(token));
}

#[unsafe(no_mangle)]
extern "C" fn ambient_copy(follower: &Following) -> Box<Following> {
    Box::new(follower.clone())
}

#[unsafe(no_mangle)]
extern "C" fn ambient_drop(_follower: Option<Box<Following>>) {}

#[unsafe(no_mangle)]
extern "C" fn ambient_read(library: &Library, demand: Text, text: Text, is_growing: bool, caller: &Caller) {
    caller.guard(|| {
        let plan = library.plan(demand.bytes(), &|| caller.has_left())?;
        // The server has replaced what is not UTF-8, but the last character may be unfinished.
        let text = text.bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let reply = reply::read(&plan, text, is_growing);
        caller.send(Part::Thought, reply.thought);
        caller.send(Part::Answer, reply.answer);
        for (name, arguments) in reply.calls {
            caller.send(Part::ToolName, name);
            caller.send(Part::Arguments, &arguments);
        }
        Ok(())
    });
}

//! A room's conversation, and the messages that ambient builds from it for every call.

use super::{Endpoint, decision, merged, text};
use fastrand::Rng;
use serde_json::{Value, json};

/// Sizes in tokens, all given for ambient's context and shrunk in proportion for a smaller one.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub size: u64,
    instruction_bytes_per_token: f64,
    tokens_per_line: f64,
}

impl Scale {
    pub const FULL: u64 = 32_768;
    /// Below this, the tool and the example leave no room for history.
    pub const SMALLEST: u64 = 1024;
    pub const BASE_PROMPT: u64 = 8400;
    pub const TYPICAL_PROMPT: u64 = 10_000;
    pub const CEILING: u64 = 28_000;
    pub const AFTER_TRIM: u64 = 20_000;
    /// The tool, the example and the template's own words.
    const FIXED_TOKENS: u64 = 400;

    /// Uses the server's tokeniser, or typical rates where it offers none.
    pub fn measure(endpoint: &Endpoint, size: u64) -> Self {
        const LINES: usize = 40;
        let mut sample = Room::empty(String::new(), 0);
        let (instructions, lines) = (text::instructions(30_000), [(); LINES].map(|()| sample.line()).join("\n"));
        let count = |text: &str, bytes_per_token| match endpoint.tokenise(text) {
            Ok(tokens) if !tokens.is_empty() => tokens.len(),
            _ => text.len() / bytes_per_token,
        };
        Self {
            size,
            instruction_bytes_per_token: instructions.len() as f64 / count(&instructions, 4) as f64,
            tokens_per_line: count(&lines, 2) as f64 / LINES as f64,
        }
    }

    pub fn shrink(&self, tokens: u64) -> u64 {
        tokens * self.size / Self::FULL
    }

    /// How many lines of history hold this many tokens.
    pub fn lines(&self, tokens: u64) -> usize {
        (tokens as f64 / self.tokens_per_line) as usize
    }

    /// Rooms of one `session` share their instructions; those of another session share nothing with them.
    pub fn room(&self, session: u64, number: u64) -> Room {
        let base = self.shrink(Self::BASE_PROMPT).saturating_sub(Self::FIXED_TOKENS);
        self.room_of(session, number, base, self.shrink(Self::TYPICAL_PROMPT - Self::BASE_PROMPT))
    }

    /// A room whose requests for prose have about `depth` tokens.
    pub fn room_at(&self, session: u64, depth: u64) -> Room {
        let (depth, history) = (depth.saturating_sub(50), (depth / 6).min(Self::TYPICAL_PROMPT - Self::BASE_PROMPT));
        self.room_of(session, 0, depth.saturating_sub(history), history)
    }

    fn room_of(&self, session: u64, number: u64, instructions: u64, history: u64) -> Room {
        let instructions = text::instructions((instructions as f64 * self.instruction_bytes_per_token) as usize);
        let mut room = Room::empty(format!("Day {session}. {instructions}"), session.wrapping_mul(31) + number);
        room.notes = format!("Room {number}.");
        room.edit_notes();
        room.recall(self.lines(history).max(1));
        room.current = room.line_saying(text::SPEECH.lines().next().unwrap_or_default());
        room
    }
}

#[derive(Clone)]
pub struct Room {
    instructions: String,
    notes: String,
    history: Vec<String>,
    current: String,
    seconds: u32,
    random: Rng,
}

impl Room {
    fn empty(instructions: String, seed: u64) -> Self {
        let (notes, current) = Default::default();
        Self { instructions, notes, history: Vec::new(), current, seconds: 8 * 3600, random: Rng::with_seed(seed) }
    }

    /// The last input joins the history, and someone says something new.
    pub fn speak(&mut self) {
        let next = self.line();
        self.history.push(std::mem::replace(&mut self.current, next));
    }

    pub fn recall(&mut self, lines: usize) {
        for _ in 0..lines {
            let line = self.line();
            self.history.push(line);
        }
    }

    pub fn trim(&mut self, lines: usize) {
        self.history.drain(..lines.min(self.history.len()));
    }

    pub fn fall_silent(&mut self) {
        self.history.clear();
        self.current = self.line();
    }

    pub fn edit_notes(&mut self) {
        self.notes = format!("{} {}", self.notes, text::note(&mut self.random));
    }

    /// ambient's request, given the other fields.
    pub fn request(&self, fields: &Value) -> Value {
        let arguments = json!({"rows": [{"text": "我回来了", "speaker": "V1"}], "action": "none"}).to_string();
        let call =
            json!({"id": "b1", "type": "function", "function": {"name": decision::NAME, "arguments": arguments}});
        let example = [
            message("user", "[CURRENT INPUT]\nV1: 我我回来了"),
            json!({"role": "assistant", "content": "", "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": "b1", "content": "ok"}),
        ];
        merged(self.messages(&example, &format!("[CURRENT INPUT]\n{}", self.current)), fields.clone())
    }

    /// The same conversation with no tool, asking for a greedy story.
    pub fn prose_request(&self, max_tokens: u64) -> Value {
        let fields =
            json!({"temperature": 0, "max_tokens": max_tokens, "chat_template_kwargs": {"enable_thinking": false}});
        merged(self.messages(&[], &text::story(&mut self.random.clone())), fields)
    }

    fn messages(&self, example: &[Value], last: &str) -> Value {
        let mut messages = vec![message("system", &self.instructions)];
        messages.extend_from_slice(example);
        messages.push(message("user", &format!("[NOTES]\n{}", self.notes)));
        if !self.history.is_empty() {
            messages.push(message("user", &format!("[HISTORY]\n{}\n[/HISTORY]", self.history.join("\n"))));
        }
        messages.push(message("user", last));
        json!({"messages": messages})
    }

    fn line(&mut self) -> String {
        let words = text::utterance(&mut self.random);
        self.line_saying(words)
    }

    fn line_saying(&mut self, words: &str) -> String {
        self.seconds += self.random.u32(2..20);
        let (hours, minutes, seconds) = (self.seconds / 3600 % 24, self.seconds / 60 % 60, self.seconds % 60);
        format!("[{hours:02}:{minutes:02}:{seconds:02}] V{}: {words}", self.random.u8(1..4))
    }
}

fn message(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

//! A conversation with a running server, in the terminal.

mod exchange;
mod screen;

pub use exchange::Server;

use super::reply::Reply;
use crate::base::hint::{self, hinted};
use anyhow::{Result, anyhow};
use screen::{Screen, remark};
use serde_json::{Value, json};
use std::io::{self, BufRead, IsTerminal, Read};

const MAX_MESSAGE_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Chat {
    /// Instructions that open the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Ask the model to think before it answers
    #[arg(long)]
    think: bool,
}

impl Chat {
    /// Answers each message on stdin, until that ends or the output is closed.
    pub fn run(&self, server: &Server) -> Result<()> {
        match self.converse(server) {
            Err(error) if error.is::<screen::Closed>() => Ok(()),
            outcome => outcome,
        }
    }

    fn converse(&self, server: &Server) -> Result<()> {
        let (mut input, mut screen) = (io::stdin().lock(), Screen::default());
        let is_typed = input.is_terminal();
        if is_typed {
            let Server { model, client } = server;
            remark(&format!("Talking to {model} at {}. /new starts afresh, and Ctrl-D ends.", client.url));
        }
        let opening: Vec<_> = self.system.iter().map(|text| json!({"role": "system", "content": text})).collect();
        let mut messages = opening.clone();
        loop {
            if is_typed {
                screen::aside("\n> ");
            }
            match next_message(&mut input)?.as_deref() {
                None | Some("/exit") => return Ok(()),
                Some("") => {}
                Some("/new") => messages.clone_from(&opening),
                Some(text) => {
                    let question = json!({"role": "user", "content": text});
                    match self.answer(server, &messages, &question, &mut screen) {
                        Ok(answer) => messages.extend([question, answer]),
                        Err(error) if is_typed && !error.is::<screen::Closed>() => remark(&hint::render(&error)),
                        Err(error) => return Err(error),
                    }
                }
            }
        }
    }

    fn answer(&self, server: &Server, earlier: &[Value], question: &Value, screen: &mut Screen) -> Result<Value> {
        let mut request = json!({"messages": earlier.iter().chain([question]).collect::<Vec<_>>()});
        if self.think {
            request["chat_template_kwargs"] = json!({"enable_thinking": true});
        }
        let reply = server.stream(request, |part, text| screen.show(part, text));
        screen.end_line()?;
        let reply = reply?;
        if reply.finish_reason.as_deref() == Some("length") {
            remark(
                "note: the reply was cut short by the server's output limit or a full context; \
                ask it to go on, type /new, or serve a profile with higher limits",
            );
        }
        remark(&speed(&reply));
        // The template decides whether the model sees its thinking again.
        let mut message = json!({"role": "assistant", "content": reply.content});
        if !reply.thinking.is_empty() {
            message["reasoning_content"] = json!(reply.thinking);
        }
        Ok(message)
    }
}

fn speed(reply: &Reply) -> String {
    let figures = |one: &str, other: &str| reply.timings[one].as_f64().zip(reply.timings[other].as_f64());
    let parts = [
        figures("predicted_n", "predicted_per_second")
            .map(|(tokens, rate)| format!("{tokens} tokens at {rate:.1} tokens/s")),
        figures("prompt_n", "prompt_ms").map(|(tokens, ms)| format!("{tokens} new prompt tokens in {ms:.0} ms")),
        Some(format!("{:.1} s in all", reply.total_ms / 1000.0)),
    ];
    format!("[{}]", parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

/// One line, joined with the next if it ends in a backslash. `None` at the end of the input.
fn next_message(input: &mut impl BufRead) -> Result<Option<String>> {
    let mut message = String::new();
    loop {
        let mut line = Vec::new();
        match input.take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line) {
            Ok(0) => return Ok((!message.is_empty()).then(|| message.trim().to_owned())),
            read => read?,
        };
        if message.len() + line.len() > MAX_MESSAGE_BYTES {
            return Err(hinted(anyhow!("a message is longer than 1 MiB"), "send it in parts"));
        }
        let line = String::from_utf8_lossy(&line);
        let line = line.trim_start_matches('\u{feff}').trim_end();
        match line.strip_suffix('\\') {
            Some(start) => message.extend([start, "\n"]),
            None => return Ok(Some((message + line).trim().to_owned())),
        }
    }
}

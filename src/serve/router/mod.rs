//! An HAProxy configuration for several servers.

use anyhow::{Result, ensure};
use std::net::Ipv6Addr;

const TEMPLATE: &str = include_str!("haproxy.cfg");
/// Where a conversation's first user message may lie, after its system and developer messages.
const FIRST_MESSAGES: usize = 3;

pub fn configuration(listen: (&str, u16), servers: &[(String, u16)]) -> Result<String> {
    let line = |(number, (host, port)): (usize, &(String, u16))| {
        Ok(format!("    server engine{} {} check\n", number + 1, address(host, *port)?))
    };
    let servers = servers.iter().enumerate().map(line).collect::<Result<String>>()?;
    let lists = ["messages", "input"].map(|list| (0..FIRST_MESSAGES).map(move |at| first_user_message(list, at)));
    Ok(TEMPLATE
        .replace("@FIRST_USER_MESSAGE@\n", &lists.into_iter().flatten().collect::<String>())
        .replace("@LISTEN@", &address(listen.0, listen.1)?)
        .replace("@SERVERS@\n", &servers))
}

fn first_user_message(list: &str, at: usize) -> String {
    let rule = |content| {
        format!(
            "    http-request set-var(txn.room) req.body,json_query('$.{list}[{at}].{content}'),xxh64 \
            if !known {{ req.body,json_query('$.{list}[{at}].role') -m str user }}\n"
        )
    };
    rule("content") + &rule("content[0].text")
}

/// HAProxy gives a meaning to spaces, quotes, `$`, `#` and more, none of which a host's name has.
fn address(host: &str, port: u16) -> Result<String> {
    if host.parse::<Ipv6Addr>().is_ok() {
        return Ok(format!("[{host}]:{port}"));
    }
    let is_name = host.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-_".contains(letter));
    ensure!(is_name, "{host:?} is not a host's name or address");
    Ok(format!("{host}:{port}"))
}

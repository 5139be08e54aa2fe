//! An HAProxy configuration for several servers.

use anyhow::{Result, ensure};
use std::net::{IpAddr, Ipv6Addr};

const TEMPLATE: &str = include_str!("haproxy.cfg");
const RESOLVERS: &str = "\nresolvers dns\n    parse-resolv-conf\n";
/// Where a conversation's first user message may lie, after its system and developer messages.
const FIRST_MESSAGES: usize = 3;

/// `allowed` holds origins, which have `://`, and host names.
pub fn configuration(listen: (&str, u16), servers: &[(String, u16)], allowed: &[String]) -> Result<String> {
    let lists = ["messages", "input"].map(|list| (0..FIRST_MESSAGES).map(move |at| first_user_message(list, at)));
    let is_everywhere = listen.0.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified());
    Ok(TEMPLATE
        .replace("@FIRST_USER_MESSAGE@\n", &lists.into_iter().flatten().collect::<String>())
        .replace("@LISTEN@", &address(listen.0, listen.1)?)
        .replace("@IS_ON_LOOPBACK@", if is_everywhere { "FALSE" } else { "{ dst 127.0.0.0/8 ::1 }" })
        .replace("@ALLOWED@\n", &allowed.iter().map(|text| allowance(text)).collect::<Result<String>>()?)
        .replace("@RESOLVERS@\n", if servers.iter().any(|(host, _)| needs_dns(host)) { RESOLVERS } else { "" })
        .replace("@SERVERS@\n", &server_lines(servers)?))
}

/// HAProxy asks the system for a name only at its start. Later it asks only DNS, and gives up a server that DNS does
/// not know, such as one from /etc/hosts. So a name is listed once for each way, and any other server counts double.
fn server_lines(servers: &[(String, u16)]) -> Result<String> {
    let (mut at_start, mut later) = (Vec::new(), Vec::new());
    for (host, port) in servers {
        // A server's name cannot hold the brackets of an IPv6 address.
        let name = if host == "::1" { "localhost".to_owned() } else { host.trim_end_matches('.').replace(':', "-") };
        let (address, weight) = (address(host, *port)?, if needs_dns(host) { 1 } else { 2 });
        at_start.push(format!("    server {name}:{port} {address} check weight {weight} init-addr libc,none\n"));
        later.extend(needs_dns(host).then(|| {
            format!("    server {name}.:{port} {address} check init-addr none resolvers dns resolve-prefer ipv4\n")
        }));
    }
    Ok(at_start.concat() + &later.concat())
}

fn needs_dns(host: &str) -> bool {
    host.parse::<IpAddr>().is_err() && !host.eq_ignore_ascii_case("localhost")
}

fn allowance(text: &str) -> Result<String> {
    let value = text.strip_suffix('/').unwrap_or(text);
    let is_plain =
        |part: &str| !part.is_empty() && part.chars().all(|it| it.is_ascii_alphanumeric() || ".-_:[]".contains(it));
    let is_sound = value.splitn(2, "://").all(is_plain);
    ensure!(
        is_sound,
        "--allow takes a host such as chat.lan, or an origin such as https://chat.lan:3000, not {text:?}"
    );
    Ok(match value.contains("://") {
        true => format!("    acl listed_origin req.fhdr(origin) -m str -i -- {value}\n"),
        false if value.contains(':') => format!("    acl listed_host var(req.host) -m str -i -- {value}\n"),
        false => format!("    acl listed_host var(req.host),field(1,:) -m str -i -- {value}\n"),
    })
}

fn first_user_message(list: &str, at: usize) -> String {
    let rule = |content| {
        format!(
            "    http-request set-var(txn.room) var(req.json),json_query('$.{list}[{at}].{content}'),xxh64 \
            if !known {{ var(req.json),json_query('$.{list}[{at}].role') -m str user }}\n"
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

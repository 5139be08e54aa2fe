//! llama-server's comma-separated lists, in which quotes protect commas and a doubled quote is a quote.

/// Without the empty ones.
pub fn items(list: &str) -> Vec<String> {
    let (mut items, mut item, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut letters = list.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '"' if is_quoted && letters.next_if_eq(&'"').is_some() => item.push('"'),
            '"' if is_quoted || item.is_empty() => is_quoted = !is_quoted,
            ',' if !is_quoted => items.push(std::mem::take(&mut item)),
            _ => item.push(letter),
        }
    }
    items.into_iter().chain([item]).filter(|item| !item.is_empty()).collect()
}

pub fn of<T: AsRef<str>>(items: &[T]) -> String {
    let quoted =
        |text: &str| if text.contains([',', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.into() };
    items.iter().map(|item| quoted(item.as_ref())).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_items_come_back_from_their_list() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut item =
                || (0..random.usize(1..5)).map(|_| random.choice(['a', ',', '"', ' ', '键']).unwrap()).collect();
            let wanted: Vec<String> = (0..3).map(|_| item()).collect();
            assert_eq!(items(&of(&wanted)), wanted, "seed {seed}");
        }
        assert_eq!(items(r#"a"b,,c"#), [r#"a"b"#, "c"]);
    }
}

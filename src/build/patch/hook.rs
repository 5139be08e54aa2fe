//! The `.hook` format: edits placed by anchor text, never by line number.

use anyhow::{Context, Result, bail, ensure};
use std::path::{Component, Path, PathBuf};

#[derive(Debug, Default, PartialEq)]
pub struct Hook {
    /// Anchors alone. A tree in which any of them matches does not need the hook.
    pub signs: Vec<Hunk>,
    /// Each is a hunk and its alternatives, of which the first that fits is taken.
    pub choices: Vec<Choice>,
}

#[derive(Debug, PartialEq)]
pub struct Choice {
    /// Whether the hunks only demand text of the tree, which may then stand in it any number of times.
    pub is_demand: bool,
    pub hunks: Vec<Hunk>,
}

#[derive(Debug, PartialEq)]
pub struct Hunk {
    /// The file to edit, relative to the tree.
    pub path: PathBuf,
    /// The line of the hook file where the hunk opens.
    pub line: usize,
    label: String,
    lines: Vec<Line>,
}

#[derive(Debug, PartialEq)]
enum Line {
    Keep(String),
    Remove(String),
    Add(String),
}

impl Line {
    fn anchor(&self) -> Option<&str> {
        match self {
            Self::Keep(text) | Self::Remove(text) => Some(text),
            Self::Add(_) => None,
        }
    }

    fn matches(&self, tree_line: &str) -> bool {
        match self {
            Self::Keep(text) => tree_line.contains(text),
            // The whole line, however it is spaced: anything else on it would be lost unseen.
            Self::Remove(text) => tree_line.split_whitespace().eq(text.split_whitespace()),
            Self::Add(_) => false,
        }
    }
}

const EDIT: &str = "@@";
const ALTERNATIVE: &str = "||";
const SIGN: &str = "!!";
const DEMAND: &str = "??";

fn opens_hunk(line: &str) -> bool {
    [EDIT, ALTERNATIVE, SIGN, DEMAND].iter().any(|mark| line.starts_with(mark))
}

pub fn parse(text: &str) -> Result<Hook> {
    let numbered = (1..).zip(text.trim_start_matches('\u{feff}').lines());
    let lines: Vec<(usize, &str)> = numbered.skip_while(|(_, line)| !line.starts_with("--- ")).collect();
    ensure!(!lines.is_empty(), "there is no `--- path` line");
    let mut hook = Hook::default();
    for section in lines.chunk_by(|_, (_, line)| !line.starts_with("--- ")) {
        let (number, header) = section[0];
        let path = tree_path(header["--- ".len()..].trim()).with_context(|| format!("line {number}"))?;
        let body = &section[1 + section[1..].iter().take_while(|(_, line)| line.trim().is_empty()).count()..];
        let opens_with_hunk = body.first().is_some_and(|(_, line)| opens_hunk(line));
        ensure!(opens_with_hunk, "line {number}: a `@@` line must follow the path");
        for lines in body.chunk_by(|_, (_, line)| !opens_hunk(line)) {
            hook.add(lines[0].1, Hunk::parse(&path, lines)?)?;
        }
    }
    ensure!(!hook.choices.is_empty(), "there is no `@@` line and no `??` line");
    Ok(hook)
}

impl Hook {
    fn add(&mut self, opening: &str, hunk: Hunk) -> Result<()> {
        let line = hunk.line;
        let changes = hunk.lines.iter().any(|line| !matches!(line, Line::Keep(_)));
        if opening.starts_with(SIGN) {
            ensure!(!changes, "line {line}: a `!!` hunk may hold only anchors");
            ensure!(self.choices.is_empty(), "line {line}: a `!!` hunk must come before the first `@@` hunk");
            self.signs.push(hunk);
            return Ok(());
        }
        if !opening.starts_with(ALTERNATIVE) {
            self.choices.push(Choice { is_demand: opening.starts_with(DEMAND), hunks: Vec::new() });
        }
        let choice = self.choices.last_mut();
        let choice = choice.with_context(|| format!("line {line}: a `||` hunk must follow a `@@` or `??` hunk"))?;
        ensure!(!changes || !choice.is_demand, "line {line}: a `??` hunk may hold only anchors");
        ensure!(changes || choice.is_demand, "line {line}: the hunk changes nothing");
        choice.hunks.push(hunk);
        Ok(())
    }
}

fn tree_path(text: &str) -> Result<PathBuf> {
    let path = Path::new(text);
    let stays_inside = !text.is_empty() && path.components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(stays_inside, "{text:?} is not a path inside the tree");
    Ok(path.to_owned())
}

impl Hunk {
    /// `numbered` begins with the line that opens the hunk.
    fn parse(path: &Path, numbered: &[(usize, &str)]) -> Result<Self> {
        let line = numbered[0].0;
        let blank_tail = numbered.iter().rev().take_while(|(_, text)| text.trim().is_empty()).count();
        let mut lines = Vec::new();
        for (number, text) in &numbered[1..numbered.len() - blank_tail] {
            lines.push(match text.split_at_checked(1) {
                Some((" ", anchor)) => Line::Keep(anchor.trim().to_owned()),
                Some(("-", anchor)) => Line::Remove(anchor.trim().to_owned()),
                Some(("+", added)) => Line::Add(added.to_owned()),
                _ => bail!("line {number}: a line inside a hunk must start with a space, `-` or `+`"),
            });
        }
        let has_anchor = lines.iter().filter_map(Line::anchor).any(|text| !text.is_empty());
        ensure!(has_anchor, "line {line}: the hunk has no anchor");
        Ok(Self { path: path.to_owned(), line, label: numbered[0].1[EDIT.len()..].trim().to_owned(), lines })
    }

    /// Fails unless the anchors match somewhere in `text`.
    pub fn demand(&self, text: &str) -> Result<()> {
        self.places(&text.split_inclusive('\n').collect::<Vec<_>>()).map(drop)
    }

    /// The name and the C value that a label in capitals defines: `NAME=1` that number, and `NAME` the anchor's text.
    pub fn definition(&self) -> Option<(&str, String)> {
        let anchor = || format!("{:?}", self.lines[0].anchor().unwrap_or_default());
        let (name, value) = self.label.split_once('=').map_or((&*self.label, anchor()), |(a, b)| (a, b.to_owned()));
        (!name.is_empty() && name.bytes().all(|it| it.is_ascii_uppercase() || it == b'_')).then_some((name, value))
    }

    /// `text` with the hunk applied at the one place where its anchors match.
    pub fn apply(&self, text: &str) -> Result<String> {
        let tree: Vec<&str> = text.split_inclusive('\n').collect();
        let starts = self.places(&tree)?;
        if let [first, second, ..] = starts[..] {
            let (anchor, count) = (self.lines.iter().find_map(Line::anchor).unwrap_or_default(), starts.len());
            bail!("`{anchor}` matches {count} times, first at lines {} and {}", first + 1, second + 1);
        }
        let newline = if tree[0].ends_with("\r\n") { "\r\n" } else { "\n" };
        let mut edited = tree[..starts[0]].concat();
        let mut rest = tree[starts[0]..].iter().copied();
        for line in &self.lines {
            match line {
                Line::Keep(_) => edited.extend(rest.next()),
                Line::Remove(_) => drop(rest.next()),
                Line::Add(added) => {
                    if !edited.is_empty() && !edited.ends_with('\n') {
                        edited.push_str(newline);
                    }
                    edited.extend([added, newline]);
                }
            }
        }
        edited.extend(rest);
        Ok(edited)
    }

    /// Every line at which the anchors match; there is at least one.
    fn places(&self, tree: &[&str]) -> Result<Vec<usize>> {
        let anchors: Vec<&Line> = self.lines.iter().filter(|line| line.anchor().is_some()).collect();
        let fits = |window: &[&str]| anchors.iter().zip(window).all(|(anchor, line)| anchor.matches(line));
        let windows = tree.windows(anchors.len()).enumerate();
        let starts: Vec<usize> = windows.filter(|(_, window)| fits(window)).map(|(start, _)| start).collect();
        if !starts.is_empty() {
            return Ok(starts);
        }
        let quote = |line: &Line| format!("`{}`", line.anchor().unwrap_or_default());
        match anchors.iter().find(|anchor| !tree.iter().any(|line| anchor.matches(line))) {
            Some(absent @ Line::Remove(text)) if !text.is_empty() => {
                bail!("no line is just {}; a `-` line must give the whole of the line that it removes", quote(absent))
            }
            Some(absent) => bail!("no line contains {}", quote(absent)),
            None => bail!("the anchors from {} on are not on consecutive lines", quote(anchors[0])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(hook: &str, text: &str) -> Result<String> {
        parse(hook)?.choices.iter().try_fold(text.to_owned(), |text, choice| choice.hunks[0].apply(&text))
    }

    #[test]
    fn anchors_match_part_of_a_line_and_later_hunks_see_earlier_ones() {
        let hook = "Why.\n\n--- a.c\n@@ first\n open(\n-  old();  // y\n+  new();\n+\n\n@@\n+// before\n new()\n";
        assert_eq!(apply(hook, "x\n  open(1);\n\told(); // y\nz").unwrap(), "x\n  open(1);\n// before\n  new();\n\nz");
    }

    #[test]
    fn line_endings_follow_the_tree_and_not_the_hook() {
        assert_eq!(apply("\u{feff}--- a.c \r\n@@\r\n b\r\n+c\r\n  \r\n", "a\nb").unwrap(), "a\nb\nc\n");
        assert_eq!(apply("--- a.c\n@@\n a\n+c\n", "a\r\nb\r\n").unwrap(), "a\r\nc\r\nb\r\n");
    }

    #[test]
    fn a_demand_may_match_many_times_and_defines_what_its_label_says() {
        let hook = parse("--- a.c\n?? HAS_T=1\n t\n|| WORDS\n say \"t\"\n|| in prose\n four\n").unwrap();
        let hunks = &hook.choices[0].hunks;
        assert_eq!(hunks.iter().map(|it| it.demand("two\nthree\n").is_ok()).collect::<Vec<_>>(), [true, false, false]);
        let expected = [Some(("HAS_T", "1".to_owned())), Some(("WORDS", r#""say \"t\"""#.to_owned())), None];
        assert_eq!(hunks.iter().map(Hunk::definition).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn each_mistake_is_named() {
        for (hook, message) in [
            ("only prose\n", "no `--- path` line"),
            ("--- ../a.c\n@@\n a\n+b\n", "not a path inside the tree"),
            ("--- /a.c\n@@\n a\n+b\n", "not a path inside the tree"),
            ("--- a.c\n a\n+b\n", "line 1: a `@@` line must follow"),
            ("--- a.c\n@@\n a\n\n+b\n", "line 4: a line inside a hunk must start"),
            ("--- a.c\n@@\n+b\n", "line 2: the hunk has no anchor"),
            ("--- a.c\n@@\n one\n", "changes nothing"),
            ("--- a.c\n@@\n one\n+b\n||\n two\n", "line 5: the hunk changes nothing"),
            ("--- a.c\n||\n one\n+b\n", "line 2: a `||` hunk must follow"),
            ("--- a.c\n!!\n one\n+b\n", "line 2: a `!!` hunk may hold only anchors"),
            ("--- a.c\n@@\n one\n+b\n!!\n two\n", "line 5: a `!!` hunk must come before"),
            ("--- a.c\n!!\n one\n", "no `@@` line"),
            ("--- a.c\n??\n one\n||\n two\n+b\n", "line 4: a `??` hunk may hold only anchors"),
            ("--- a.c\n@@\n one\n four\n+b\n", "no line contains `four`"),
            ("--- a.c\n@@\n one\n three\n+b\n", "not on consecutive lines"),
            ("--- a.c\n@@\n one\n-\n", "no line contains ``"),
            ("--- a.c\n@@\n-thr\n+b\n", "no line is just `thr`; a `-` line must give the whole"),
            ("--- a.c\n@@\n t\n+b\n", "`t` matches 2 times, first at lines 2 and 3"),
        ] {
            let error = format!("{:#}", apply(hook, "one\ntwo\nthree\n").unwrap_err());
            assert!(error.contains(message), "{hook:?} gave {error:?}");
        }
    }

    #[test]
    fn a_hunk_gives_the_same_edit_wherever_its_anchors_have_moved() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (mut hook, mut before, mut after) = ("--- a\n@@\n-<0>\n".to_owned(), "<0>\n".to_owned(), String::new());
            for number in 1..random.u32(1..8) {
                let (mark, line) = (random.choice([' ', '-', '+']).unwrap(), format!("<{number}>\n"));
                hook.extend([mark.to_string(), line.clone()]);
                before.extend((mark != '+').then_some(line.as_str()));
                after.extend((mark != '-').then_some(line.as_str()));
            }
            let (above, below) = ("above\n".repeat(random.usize(..9)), "below\n".repeat(random.usize(..9)));
            assert_eq!(apply(&hook, &format!("{above}{before}{below}")).unwrap(), format!("{above}{after}{below}"));
            assert!(apply(&hook, &format!("{before}{above}{before}")).is_err());
        }
    }

    #[test]
    fn arbitrary_text_is_applied_or_refused_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(2);
        let pieces = [
            "--- a\n@@\n",
            "--- ",
            "@@",
            "||\n",
            "!!\n",
            "??",
            "\n",
            "\n",
            "\r\n",
            " a\n",
            "+é\n",
            "-b\n",
            "é",
            " ",
            "-",
        ];
        let mut applied = 0;
        for _ in 0..20_000 {
            let hook: String = (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
            applied += usize::from(apply(&hook, random.choice(["", "a", "a\nb\n", "\n\n"]).unwrap()).is_ok());
        }
        assert!(applied > 20, "only {applied} of the random hooks reached the matcher");
    }
}

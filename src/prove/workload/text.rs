//! Our own text in the shape of ambient's: English instructions and Chinese speech.

use fastrand::Rng;

pub const INSTRUCTIONS: &str = include_str!("instructions.txt");
/// The first line invites long thinking.
pub const SPEECH: &str = include_str!("speech.txt");

const PLACES: [&str; 7] = ["kitchen", "garden", "hall", "living room", "study", "car", "bedroom"];
const THINGS: [&str; 11] = [
    "the weather",
    "a song",
    "a lamp",
    "a shopping list",
    "a train time",
    "a friend's name",
    "a sum of money",
    "a school day",
    "a book",
    "the next meal",
    "a house number",
];
const ADVICE: [&str; 6] = [
    "keep the words in the order you heard them",
    "check the history before you change a name",
    "write each number the way it was said",
    "do not take a passing thought for a request",
    "keep the label of the speaker as it is",
    "remember that another person may answer first",
];

/// The instructions, cut or continued to about `bytes`. The first line is always there.
pub fn instructions(bytes: usize) -> String {
    let mut random = Rng::with_seed(0);
    let further = std::iter::repeat_with(|| {
        let [place, thing, advice] = [&PLACES[..], &THINGS, &ADVICE].map(|list| list[random.usize(..list.len())]);
        format!("When someone in the {place} talks about {thing}, {advice}.")
    });
    let mut text = String::new();
    for line in INSTRUCTIONS.lines().map(str::to_owned).chain(further) {
        if !text.is_empty() && text.len() + line.len() > bytes {
            break;
        }
        text += &(line + "\n");
    }
    text
}

pub fn utterance(random: &mut Rng) -> &'static str {
    random.choice(SPEECH.lines().collect::<Vec<_>>()).unwrap_or_default()
}

pub fn note(random: &mut Rng) -> String {
    format!("V{} is often in the {}.", random.u8(1..4), PLACES[random.usize(..PLACES.len())])
}

/// A request for prose that the context does not already hold.
pub fn story(random: &mut Rng) -> String {
    let [place, thing] = [&PLACES[..], &THINGS].map(|list| list[random.usize(..list.len())]);
    format!("Forget the tool. Tell a long story in English about {thing}, set in the {place}.")
}

/// Both languages, and over 8,192 tokens in any vocabulary. Speech recurs, so that distant tokens matter.
pub fn sample() -> String {
    let (mut random, further) = (Rng::with_seed(0), instructions(48_000));
    let lines = further[INSTRUCTIONS.len()..].lines().map(|line| format!("{line}\n{}\n", utterance(&mut random)));
    format!("{INSTRUCTIONS}\n{SPEECH}\n{}", lines.collect::<String>())
}

use super::{fuzz_rounds, mutate};
use crate::base::hint;
use crate::setup::profile::{self, BUILT_IN, Profile, settings::SETTINGS};
use std::path::Path;

const SCRIPT: &str = "# Two rooms.
MODEL_FILE=models/nine.gguf
LORA_FILE=
ALIAS=front room
LISTEN_PORT=7000
CTX_SIZE=131072
PARALLEL=2
CACHE_TYPE_V=q8_0
SPEC_DRAFT_P_MIN=0.25
METRICS=0
CUDA_VISIBLE_DEVICES=1
EXTRA_ARGS=--threads 3 -ub 256
";

fn load(name: &str, bytes: &[u8]) -> anyhow::Result<Profile> {
    let dir = tempfile::tempdir()?;
    let path = dir.path().join(name);
    std::fs::write(&path, bytes)?;
    let mut profile = profile::load(path.to_str().unwrap())?;
    profile.model = profile.model.map(|model| model.strip_prefix(dir.path()).unwrap().to_owned());
    Ok(profile)
}

fn refusal(name: &str, text: &str) -> String {
    hint::render(&load(name, text.as_bytes()).err().expect("it is refused"))
}

#[test]
fn built_in_profiles_name_their_weights() {
    let files = |name| profile::load(name).unwrap().sources().iter().map(|source| source.size).collect::<Vec<_>>();
    let (large, small) = (vec![5_946_648_928, 1_369_590_656], vec![2_675_410_720]);
    assert_eq!(
        ["default", "two-slots", "12gb", "9b", "demo"].map(files),
        [large.clone(), large.clone(), large, small, vec![]]
    );
}

#[test]
fn a_script_sets_keys_and_leaves_the_rest_at_their_defaults() {
    let profile = load("serve.env", SCRIPT.as_bytes()).unwrap();
    assert_eq!(profile.model.as_deref(), Some(Path::new("models/nine.gguf")));
    assert_eq!((profile.model_id().as_str(), profile.port, profile.metrics), ("front room", 7000, false));
    assert_eq!((profile.slots, profile.context_total(), profile.ubatch, profile.batch), (2, 131_072, 256, 2048));
    assert_eq!((profile.cache_type_v.as_str(), profile.draft_min_probability), ("q8_0", Some(0.25)));
    assert_eq!(profile.args, ["--threads", "3"]);
    assert_eq!(profile.env["CUDA_VISIBLE_DEVICES"], "1");
    assert!(profile.lora.is_none() && profile.sources().is_empty());
}

#[test]
fn a_script_as_people_save_it_reads_the_same() {
    let clean = load("serve.env", SCRIPT.as_bytes()).unwrap();
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let (mut text, newline) = (pick(&["", "\u{feff}"]).to_owned(), pick(&["\n", "\r\n", "\r"]));
        for (key, value) in SCRIPT.lines().filter_map(|line| line.split_once('=')) {
            let (lead, equals) = (pick(&["", "  ", "export ", "\t"]), pick(&["=", " = ", "= "]));
            let (quote, tail) = (pick(&["", "\"", "'"]), pick(&["", "  ", " # it's a note"]));
            text += &format!("{lead}{key}{equals}{quote}{value}{quote}{tail}{newline}{}", pick(&["", newline]));
        }
        assert!(load(pick(&["serve.env", "serve.conf", ".env"]), text.as_bytes()).unwrap() == clean, "{text:?}");
    }
}

#[test]
fn mistakes_are_named_with_their_fix() {
    for (name, text, expected) in [
        ("p.toml", "slot = 2", "unknown key \"slot\"\nhint: did you mean slots?"),
        ("p.toml", "parallel = 2", "did you mean slots?"),
        ("p.toml", "ctx-size = 2", "did you mean total_context?"),
        ("p.env", "\nLISTEN_PROT=1", "line 2: unknown key \"LISTEN_PROT\"\nhint: did you mean LISTEN_PORT?"),
        ("p.toml", "port = 70000", "port: \"70000\" is not a whole number from 1 to 65535"),
        ("p.env", "CTX_SIZE=32,768", "not a whole number"),
        ("p.toml", "top_p = nan", "not a number from 0 to 1"),
        ("p.toml", "cache_type_k = 'PTQ1_0'", "cannot back a KV cache"),
        ("p.toml", "cache_type_v = 'q8'", "did you mean q8_0?"),
        ("p.toml", "speculation = 'none,draft-mtp'", "cannot be combined"),
        ("p.toml", "context = 1\ntotal_context = 1", "keep one"),
        ("p.toml", "\n", "it is empty"),
        ("p.toml", "format = 2", "format 2"),
        ("p.toml", "args = '--mlock'", "not a list of strings"),
        ("p.toml", "[weights.target]\nrepo = 'a/b'", "missing field"),
        ("p.toml", "[weights.taget]", "unknown field `taget`"),
        ("p.toml", "\n\nport = ", "line 3: invalid TOML"),
        ("p.env", "MODEL_FILE=$HOME/m.gguf", "not expanded"),
        ("p.env", "ALIAS=\"open", "not closed"),
        ("p.env", "ALIAS", "not of the form KEY=value"),
    ] {
        let refusal = refusal(name, text);
        assert!(refusal.contains(expected), "{refusal}");
    }
    assert!(!refusal("p.toml", "api_key = hunter2").contains("hunter2"));
    assert!(refusal("p.toml", &"#".repeat(1 << 20)).contains("larger than 256 KiB"));
    assert!(refusal("p.toml", &format!("args = {}", "[".repeat(100_000))).contains("invalid TOML"));
    assert!(hint::render(&profile::load("two-slot").err().unwrap()).contains("did you mean two-slots?"));
}

#[test]
fn no_damaged_profile_panics_and_every_accepted_one_survives_conversion() {
    let splices: [&[u8]; 12] =
        [b"\"", b"'", b"\\", b"\n", b"=", b" #", b"[", b"-1", b"9999999999999999999", b"\0", "é".as_bytes(), b"--port"];
    let mut accepted = 0;
    for seed in 0..fuzz_rounds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let (text, path) = if random.bool() { (SCRIPT, "/p.env") } else { (BUILT_IN[0].1, "/p.toml") };
        let mut bytes = text.as_bytes().to_vec();
        mutate(&mut bytes, &mut random, &splices);
        let Ok(layer) = profile::parse(&String::from_utf8_lossy(&bytes), Path::new(path)) else { continue };
        accepted += 1;
        let converted = layer.to_toml().unwrap();
        assert!(profile::parse(&converted, Path::new("/elsewhere/p.toml")).unwrap() == layer, "{converted}");
        layer.over_defaults().unwrap().settle().unwrap();
    }
    assert!(0 < accepted && accepted < fuzz_rounds());
}

#[test]
fn the_manual_has_every_key() {
    let manual = std::fs::read_to_string("docs/profiles.md").unwrap();
    let missing: Vec<_> =
        SETTINGS.iter().map(|setting| setting.key).filter(|key| !manual.contains(&format!("`{key}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

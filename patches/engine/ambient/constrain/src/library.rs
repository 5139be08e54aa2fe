//! The grammars that a server has compiled, kept by their demands.

use crate::design::{Demand, Design};
use crate::gbnf;
use crate::trial::{self, OverLimit, Proven, Task};
use crate::vocabulary::Vocabulary;
use anyhow::{Result, ensure};
use llguidance::Matcher;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const MOST_KEPT_BYTES: usize = 256 << 20;
const MOST_TRIALS_AT_ONCE: usize = 4;

pub struct Plan {
    pub design: Design,
    /// At the start of its grammar. Each reply gets a copy.
    pub matcher: Matcher,
    pub thought: Option<[String; 2]>,
    pub parts_thought: bool,
    pub may_end_untriggered: bool,
    bytes: usize,
}

/// With the time of its last use.
type Kept = (Arc<Plan>, Instant);

pub struct Library {
    pub vocabulary: Vocabulary,
    trial_program: PathBuf,
    plans: Mutex<HashMap<Vec<u8>, Kept>>,
    turns: [Mutex<()>; MOST_TRIALS_AT_ONCE],
}

impl Library {
    pub fn new(vocabulary: Vocabulary, trial_program: PathBuf) -> Self {
        Self { vocabulary, trial_program, plans: Mutex::default(), turns: Default::default() }
    }

    /// `demand` is a [`Demand`] as JSON.
    pub fn plan(&self, demand: &[u8], is_abandoned: &dyn Fn() -> bool) -> Result<Arc<Plan>> {
        if let Some((plan, last_use)) = self.plans.lock().expect("no holder panics").get_mut(demand) {
            *last_use = Instant::now();
            return Ok(plan.clone());
        }
        let plan = Arc::new(self.compile(demand, is_abandoned)?);
        let mut plans = self.plans.lock().expect("no holder panics");
        while plans.values().map(|(it, _)| it.bytes).sum::<usize>() + plan.bytes > MOST_KEPT_BYTES {
            let Some(oldest) = plans.values().map(|(_, last_use)| *last_use).min() else { break };
            plans.retain(|_, (_, last_use)| *last_use > oldest);
        }
        plans.insert(demand.to_owned(), (plan.clone(), Instant::now()));
        Ok(plan)
    }

    fn compile(&self, text: &[u8], is_abandoned: &dyn Fn() -> bool) -> Result<Plan> {
        let _turn = loop {
            if let Some(turn) = self.turns.iter().find_map(|turn| turn.try_lock().ok()) {
                break turn;
            }
            ensure!(!is_abandoned(), "the client has hung up");
            std::thread::sleep(Duration::from_millis(1));
        };
        let Demand { grammar, triggers, tools, must_call, thought, parts_thought, .. } = trial::from_json(text)?;
        let run = |task| trial::run(&self.trial_program, &task, is_abandoned);
        let designed = |is_outline| run(Task::Design(trial::from_json(text)?, is_outline));
        let Proven { mut design, bytes } = match grammar {
            Some(grammar) => {
                let lark = gbnf::to_lark(&grammar, &self.vocabulary)?;
                let tokens = if lark.contains("<[") { self.vocabulary.trie().vocab_size() } else { 0 };
                run(Task::Compile(lark, tokens))?
            }
            // One plug-in's schema must not stop an agent.
            None => designed(false).or_else(|error| {
                if error.is::<OverLimit>() && tools.iter().any(|it| !it.is_strict) {
                    designed(true)
                } else {
                    Err(error)
                }
            })?,
        };
        design.triggers.extend(triggers.into_iter().filter(|trigger| !trigger.is_empty()));
        let lark = std::mem::take(&mut design.lark);
        let matcher = trial::repeat(|| self.vocabulary.compile(&lark))?;
        let may_end_untriggered = !must_call && !design.triggers.is_empty();
        Ok(Plan { design, matcher, thought, parts_thought, may_end_untriggered, bytes })
    }
}

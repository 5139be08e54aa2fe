//! A document as aligned columns.

use super::{Document, Section};
use crate::base::table::{self, printable};

impl Document {
    pub fn text(&self) -> String {
        let sections = self.sections.iter().filter(|section| !section.rows.is_empty()).map(Section::text);
        let summary = self.summary.iter().map(|line| printable(line) + "\n").collect();
        sections.chain([summary]).collect::<Vec<_>>().join("\n")
    }
}

impl Section {
    fn text(&self) -> String {
        let rows = [&self.columns].into_iter().chain(&self.rows).cloned();
        let table = table::render(rows, |column| self.is_numeric(column));
        format!("{}\n", printable(&self.heading)) + &table.lines().map(|line| format!("  {line}\n")).collect::<String>()
    }
}

//! A document as aligned columns.

use super::{Document, Section};

impl Document {
    pub fn text(&self) -> String {
        let sections = self.sections.iter().filter(|section| !section.rows.is_empty()).map(Section::text);
        let summary = self.summary.iter().map(|line| printable(line) + "\n").collect();
        sections.chain([summary]).collect::<Vec<_>>().join("\n")
    }
}

impl Section {
    fn text(&self) -> String {
        let rows = [&self.columns].into_iter().chain(&self.rows);
        let rows: Vec<Vec<_>> = rows.map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let pad = |(column, cell): (usize, &String)| match self.is_numeric(column) {
            true => format!("  {cell:>0$}", width(column)),
            false => format!("  {cell:<0$}", width(column)),
        };
        let line = |row: &Vec<String>| row.iter().enumerate().map(pad).collect::<String>().trim_end().to_owned() + "\n";
        format!("{}\n{}", printable(&self.heading), rows.iter().map(line).collect::<String>())
    }
}

/// A server's words must not move the cursor.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

//! What a measuring command found, as text for a terminal and as one HTML file.

mod chart;
mod html;
mod text;

pub use chart::Bar;

use crate::base::files;
use crate::base::home::Home;
use crate::base::progress::say;
use anyhow::{Context, Result};
use chart::Chart;
use serde::Serialize;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

const FORMAT: u32 = 1;

pub struct Document {
    pub title: String,
    /// The outcome, and what a reader must know to weigh it.
    pub summary: Vec<String>,
    pub sections: Vec<Section>,
}

#[derive(Default)]
pub struct Section {
    pub heading: String,
    pub note: String,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// Only the HTML has them.
    charts: Vec<Chart>,
}

impl Section {
    pub fn new(heading: &str, columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let columns = columns.iter().map(|&column| column.to_owned()).collect();
        Self { heading: heading.to_owned(), columns, rows: Vec::from_iter(rows), ..Self::default() }
    }

    pub fn noting(self, note: &str) -> Self {
        Self { note: note.to_owned(), ..self }
    }

    pub fn charting(mut self, title: &str, bars: impl IntoIterator<Item = Bar>) -> Self {
        self.charts.push(Chart { title: title.to_owned(), bars: Vec::from_iter(bars) });
        self
    }

    fn is_numeric(&self, column: usize) -> bool {
        let is_figure = |cell: &str| cell == ABSENT || cell.starts_with(|first: char| first.is_ascii_digit());
        column > 0 && self.rows.iter().all(|row| is_figure(&row[column]) && row[column].len() < 30)
    }
}

/// A figure that could not be measured.
pub const ABSENT: &str = "-";

/// Three significant digits, or all of a longer whole part.
pub fn figure(value: impl Into<Option<f64>>) -> String {
    let Some(value) = value.into().filter(|value| value.is_finite()) else { return ABSENT.to_owned() };
    let decimals = [9.995, 99.95].iter().filter(|&&limit| value.abs() < limit).count();
    format!("{value:.decimals$}")
}

pub fn whole(value: Option<impl ToString>) -> String {
    value.map_or(ABSENT.to_owned(), |value| value.to_string())
}

pub fn percent(share: impl Into<Option<f64>>) -> String {
    share.into().map_or(ABSENT.to_owned(), |share| format!("{:.0}%", 100.0 * share))
}

/// Where a command's JSON and HTML go.
pub struct Destination(PathBuf);

impl Destination {
    /// Fails now, not after minutes of measuring, if the directory cannot be written.
    pub fn new(home: &Home, dir: Option<&Path>, command: &str) -> Result<Self> {
        let stem = match dir {
            Some(dir) => dir.join(command),
            None => home.reports().join(format!("{command}-{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_millis())),
        };
        let dir = stem.parent().unwrap_or(&stem);
        let writable = fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir));
        writable.with_context(|| format!("reports cannot be written to {}", dir.display()))?;
        Ok(Self(stem))
    }

    pub fn save(&self, data: &impl Serialize, document: &Document) -> Result<()> {
        let page = self.0.with_extension("html");
        files::write_record(&self.0.with_extension("json"), FORMAT, data)?;
        files::write_atomically(&page, document.html().as_bytes())?;
        say!("The report is {}, with its JSON beside it", page.display());
        Ok(())
    }
}

//! A document as a page that needs no other file and runs no script.

use super::{Document, Section};
use html_escape::encode_quoted_attribute as escape;

const STYLE: &str = include_str!("style.css");

impl Document {
    pub fn html(&self) -> String {
        let title = escape(&self.title);
        let summary: String = self.summary.iter().map(|line| format!("<p>{}</p>\n", escape(line))).collect();
        let sections: String = self.sections.iter().filter(|it| !it.rows.is_empty()).map(Section::html).collect();
        format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{STYLE}</style>
<h1>{title}</h1>
<div class="summary">
{summary}</div>
{sections}</html>
"#
        )
    }
}

impl Section {
    fn html(&self) -> String {
        let row = |tag: &str, cells: &[String]| {
            let cell = |(column, text): (usize, &String)| {
                let class = match text.as_str() {
                    outcome @ ("pass" | "warn" | "fail" | "skip") => outcome,
                    _ if self.is_numeric(column) => "figure",
                    _ => "words",
                };
                format!(r#"<{tag} class="{class}">{}</{tag}>"#, escape(text))
            };
            format!("<tr>{}</tr>\n", cells.iter().enumerate().map(cell).collect::<String>())
        };
        let (heading, note, header) = (escape(&self.heading), escape(&self.note), row("th", &self.columns));
        let rows: String = self.rows.iter().map(|cells| row("td", cells)).collect();
        let charts: String = self.charts.iter().map(|chart| chart.html()).collect();
        format!(
            r#"<h2>{heading}</h2>
<p class="note">{note}</p>
<div class="charts">{charts}</div>
<div class="table"><table>
{header}{rows}</table></div>
"#
        )
    }
}

#[cfg(test)]
mod tests {
    use crate::prove::report::{Bar, Document, Section};

    fn document(text: &str) -> Document {
        let bars = ["a", "b"].map(|series| Bar::new(text, format!("{series}{text}"), 1.0));
        let section = Section::new(text, &[text], [vec![text.to_owned()]]).noting(text).charting(text, bars);
        Document { title: text.to_owned(), summary: vec![text.to_owned()], sections: vec![section] }
    }

    #[test]
    fn no_text_adds_markup_or_control_characters() {
        let marks = |page: String| page.matches(['<', '>', '"']).count();
        let pieces = ["<script>", "</td>", "\"", "&lt;", "\u{1b}[2J", "\r", "木", "--", " "];
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..6).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert_eq!(marks(document(&text).html()), marks(document("plain").html()), "{text:?}");
            assert!(!document(&text).text().replace('\n', "").contains(char::is_control), "{text:?}");
        }
    }
}

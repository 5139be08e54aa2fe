//! Grouped horizontal bars, each with the range of its runs.

use super::figure;
use html_escape::encode_quoted_attribute as escape;

const LABEL_WIDTH: f64 = 150.0;
const BAR_WIDTH: f64 = 240.0;
const WIDTH: f64 = 440.0;
const ROW: f64 = 20.0;
const GROUP_GAP: f64 = 6.0;
const COLOURS: usize = 4;

pub struct Chart {
    pub title: String,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub group: String,
    pub series: String,
    pub value: f64,
    pub range: Option<(f64, f64)>,
}

impl Bar {
    pub fn new(group: impl ToString, series: impl ToString, value: f64) -> Self {
        Self { group: group.to_string(), series: series.to_string(), value, range: None }
    }
}

impl Chart {
    pub(super) fn html(&self) -> String {
        let end = |bar: &Bar| bar.range.map_or(bar.value, |(_, high)| high);
        let longest = self.bars.iter().map(end).fold(0.0, f64::max);
        if longest == 0.0 {
            return String::new();
        }
        let x = |value: f64| LABEL_WIDTH + BAR_WIDTH * value / longest;
        let series = distinct(self.bars.iter().map(|bar| &*bar.series));
        let colour = |name: &str| series.iter().position(|known| *known == name).unwrap_or(0) % COLOURS;

        let (mut shapes, mut y) = (String::new(), 0.0);
        for group in distinct(self.bars.iter().map(|bar| &*bar.group)) {
            let label_end = LABEL_WIDTH - 8.0;
            shapes += &format!(r#"<text x="{label_end}" y="{}" text-anchor="end">{}</text>"#, y + 13.0, escape(group));
            for bar in self.bars.iter().filter(|bar| bar.group == group) {
                let (class, length) = (colour(&bar.series), (x(bar.value) - LABEL_WIDTH).max(1.0));
                shapes +=
                    &format!(r#"<rect class="s{class}" x="{LABEL_WIDTH}" y="{y}" width="{length:.1}" height="17"/>"#);
                if let Some((low, high)) = bar.range {
                    shapes += &format!(r#"<path d="M{:.1} {}v7m0 -3.5H{:.1}m0 -3.5v7"/>"#, x(low), y + 5.0, x(high));
                }
                shapes +=
                    &format!(r#"<text x="{:.1}" y="{}">{}</text>"#, x(end(bar)) + 6.0, y + 13.0, figure(bar.value));
                y += ROW;
            }
            y += GROUP_GAP;
        }
        let key = |name: &&str| format!(r#"<span><i class="s{}"></i>{}</span>"#, colour(name), escape(name));
        let legend: String = series.iter().filter(|_| series.len() > 1).map(key).collect();
        let title = escape(&self.title);
        format!(
            r#"<figure><figcaption><b>{title}</b>{legend}</figcaption>
<svg viewBox="0 0 {WIDTH} {y}" role="img" aria-label="{title}">{shapes}</svg></figure>
"#
        )
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::BTreeSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}

//! Bars over time. They stretch to any width, so their words are HTML and not part of the drawing.

use maud::{Markup, html};

const HEIGHT: f64 = 100.0;

pub struct Bars<'a> {
    pub title: &'a str,
    /// The highest value, as people read it.
    pub peak: String,
    pub values: Vec<f64>,
    /// What to call the two ends.
    pub ends: [&'a str; 2],
}

impl Bars<'_> {
    pub fn render(&self) -> Markup {
        let Self { title, peak, values, ends: [from, to] } = self;
        let top = values.iter().copied().fold(0.0, f64::max);
        let bars = values.iter().enumerate().filter(|(_, value)| **value > 0.0);
        let path = String::from_iter(bars.map(|(x, value)| {
            let height = (value / top * HEIGHT).max(2.0);
            format!("M{x}.1 {HEIGHT}v-{height:.1}h.8V{HEIGHT}z")
        }));
        html! {
            figure {
                figcaption { span { (title) } span.faint { "peak " (peak) } }
                svg viewBox={ "0 0 " (values.len()) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                    aria-label={ (title) ", from " (from) " to " (to) ", at most " (peak) } {
                    path d=(path) {}
                }
                div.axis aria-hidden="true" { span { (from) } span { (to) } }
            }
        }
    }
}

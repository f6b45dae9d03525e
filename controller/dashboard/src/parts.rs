//! Small pieces that several pages use. Maud escapes all that is put in them.

use maud::{Markup, html};
use tartfleet_model::base::{Time, brief, printable};
use tartfleet_model::view::Problem;

const MAX_TEXT_CHARS: usize = 1000;

/// The style of a badge. Each has a colour, and a symbol for those who cannot see colours.
#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Active,
    Waiting,
    Bad,
    Plain,
}

pub fn badge(tone: Tone, words: &str) -> Markup {
    let (class, sign) = match tone {
        Tone::Good => ("badge good", "✓"),
        Tone::Active => ("badge active", "●"),
        Tone::Waiting => ("badge waiting", "○"),
        Tone::Bad => ("badge bad", "✕"),
        Tone::Plain => ("badge", "–"),
    };
    html! { span class=(class) { span aria-hidden="true" { (sign) " " } (text(words)) } }
}

/// Makes untrusted text safe to show. It removes the control characters that could reorder the text
/// around it.
pub fn text(words: &str) -> String {
    printable(words, MAX_TEXT_CHARS)
}

/// Renders one of our own messages, with what is in backquotes as code.
pub fn prose(words: &str) -> Markup {
    let words = text(words);
    html! {
        @for (index, part) in words.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn problems(problems: &[Problem]) -> Markup {
    html! {
        ul.problems {
            @for problem in problems {
                li {
                    strong { (prose(&problem.what)) }
                    @if let Some(cure) = &problem.cure { p { "Cure: " (prose(cure)) } }
                }
            }
        }
    }
}

/// One entry of a `dl.figures`.
pub fn figure(name: &str, value: impl ToString, note: &str) -> Markup {
    html! { div { dt { (name) } dd { (value.to_string()) " " small { (note) } } } }
}

pub fn ago(at: Time, now: Time) -> Markup {
    html! { time datetime=(at) title=(at.whole_seconds()) { (brief(now.since(at))) " ago" } }
}

/// Renders a table. It scrolls sideways on a narrow screen, so it must be reachable by keyboard.
pub fn table(name: &str, headings: &[&str], rows: &Markup) -> Markup {
    html! {
        div.card.scroll role="region" aria-label=(name) tabindex="0" {
            table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { (rows) }
            }
        }
    }
}

pub fn empty(words: &str) -> Markup {
    html! { p.card.faint { (prose(words)) } }
}

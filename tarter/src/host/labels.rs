//! The labels by which pools select a node: those that it finds, and those that it is given.

use semver::Version;
use tartfleet_model::{base::NodeLabel, node::NodeLabels};

/// One `--label`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    key: NodeLabel,
    value: NodeLabel,
}

impl std::str::FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, as in team=ios")?;
        let part = |text: &str| text.parse::<NodeLabel>().map_err(|error| error.to_string());
        Ok(Self { key: part(key)?, value: part(value)? })
    }
}

/// `processor` is macOS's name for it, as in `Apple M2 Pro`. Of two labels with one key, the later
/// wins, and those that are `given` come last.
pub fn labels(processor: Option<&str>, macos: Option<&Version>, given: &[Label]) -> NodeLabels {
    let found =
        [("chip", processor.map(chip)), ("macos", macos.map(|version| version.major.to_string()))];
    let found =
        found.into_iter().filter_map(|(key, value)| key.parse().ok().zip(value?.parse().ok()));
    found.chain(given.iter().map(|label| (label.key.clone(), label.value.clone()))).collect()
}

fn chip(processor: &str) -> String {
    let words = processor.split(|c: char| !c.is_ascii_alphanumeric());
    words.filter(|word| !["", "Apple"].contains(word)).collect::<Vec<_>>().join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn given_labels_go_over_found_ones() {
        for (processor, given, want) in [
            (Some("Apple M2 Pro\n"), "", "chip=m2-pro macos=26"),
            (Some("Apple M1 (Virtual)"), "", "chip=m1-virtual macos=26"),
            (Some("\n"), "", "macos=26"),
            (None, "team=android Team=iOS", "macos=26 team=ios"),
            (Some("Apple M4"), "chip=fast", "chip=fast macos=26"),
        ] {
            let given: Vec<_> =
                given.split_whitespace().map(|word| word.parse().unwrap()).collect();
            let labels = labels(processor, Some(&Version::new(26, 1, 0)), &given);
            let written: Vec<_> =
                labels.iter().map(|(key, label)| format!("{key}={label}")).collect();
            assert_eq!(written.join(" "), want);
        }
    }

    #[test]
    fn a_label_needs_a_key_and_a_value() {
        for text in ["team", "team=", "=ios", "team=a b"] {
            assert!(text.parse::<Label>().is_err(), "{text}");
        }
    }
}

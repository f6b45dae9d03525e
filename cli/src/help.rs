//! What `tartfleet` says of itself: examples, completions and the schema of `fleet.yaml`.

use std::io::{self, Write};

use clap::{Args as _, Subcommand as _};
use clap_complete::Shell;
use tartfleet_model::fleet::Fleet;

use crate::{Command, admin::Admin, output};

/// Each example is a comment and a command, with an empty line after it.
const EXAMPLES: &str = include_str!("examples.txt");

#[derive(clap::Args)]
pub struct CompletionsArgs {
    shell: Shell,
}

impl CompletionsArgs {
    pub fn run(self) -> anyhow::Result<()> {
        // The generator panics if it cannot write, as to a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut for_people(), "tartfleet", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

pub fn schema() -> anyhow::Result<()> {
    output::json(&Fleet::schema())
}

/// Ends the help of a command, and of each within it, with its examples.
pub fn with_examples(command: clap::Command) -> clap::Command {
    with_examples_under(&[], command)
}

fn with_examples_under(parents: &[&str], command: clap::Command) -> clap::Command {
    let name = command.get_name().to_owned();
    let path = [parents, &[&name]].concat();
    let examples = Vec::from_iter(examples_of(&path).map(|example| example.replace('\n', "\n  ")));
    if examples.is_empty() {
        return command;
    }
    command
        .after_help(format!("Examples:\n  {}", examples.join("\n\n  ")))
        .mut_subcommands(|inner| with_examples_under(&path, inner))
}

fn examples_of(path: &[&str]) -> impl Iterator<Item = &'static str> {
    let all = EXAMPLES.trim().split("\n\n");
    all.filter(|example| words(example).skip(1).take(path.len()).eq(path.iter().copied()))
}

/// An example's call of `tartfleet`, without the shell around it.
fn words(example: &str) -> impl Iterator<Item = &str> {
    let words = example.lines().skip(1).flat_map(|line| line.split([' ', '(', ')']));
    words.skip_while(|word| *word != "tartfleet").take_while(|word| !["", "|", ">"].contains(word))
}

/// Returns the command line without the hidden stand-ins.
fn for_people() -> clap::Command {
    Command::augment_subcommands(Admin::augment_args(clap::Command::new("tartfleet")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_it_takes() {
        for (path, command) in leaves(&for_people().mut_subcommands(with_examples), "") {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains(&format!("tartfleet {path}")), "{path} has no example");
            for example in examples_of(&Vec::from_iter(path.split(' '))) {
                let words = words(example).chain((path == "join").then_some("--token=TOKEN"));
                let parsed = for_people().try_get_matches_from(words);
                assert!(parsed.is_ok(), "{example}\n{}", parsed.unwrap_err());
            }
        }
    }

    fn leaves(command: &clap::Command, path: &str) -> Vec<(String, clap::Command)> {
        let each = command.get_subcommands().flat_map(|command| {
            let path = format!("{path} {}", command.get_name()).trim().to_owned();
            if command.has_subcommands() {
                leaves(command, &path)
            } else {
                vec![(path, command.clone())]
            }
        });
        each.collect()
    }

    #[test]
    fn only_commands_whose_output_has_another_form_lack_json() {
        let has_json = |command: &clap::Command| {
            command.get_arguments().any(|arg| arg.get_long() == Some("output"))
        };
        let lacking =
            leaves(&for_people(), "").into_iter().filter(|(_, command)| !has_json(command));
        let mut lacking = Vec::from_iter(lacking.map(|(path, _)| path));
        lacking.sort();
        assert_eq!(lacking, ["completions", "export", "import", "init", "schema", "shell", "up"]);
    }

    #[test]
    fn the_manual_lists_every_command() {
        let row = |(path, command): (String, clap::Command)| {
            let operands = command.get_positionals().map(|arg| {
                let id = arg.get_id().as_str().to_uppercase();
                let name =
                    arg.get_value_names().map_or(id, |names| names.concat().replace('|', "\\|"));
                if arg.is_required_set() { format!(" {name}") } else { format!(" [{name}]") }
            });
            let flags = command.get_arguments().filter(|arg| !arg.is_hide_set());
            let flags = flags.filter_map(|arg| arg.get_long());
            let flags = flags.filter(|flag| !["output", "controller"].contains(flag));
            let flags = Vec::from_iter(flags.map(|flag| format!("`--{flag}`")));
            let flags =
                if flags.len() > 12 { "Many; see its `--help`".into() } else { flags.join(" ") };
            let (operands, about) = (String::from_iter(operands), command.get_about().unwrap());
            format!("| `{path}{operands}` | {about} | {flags} |\n")
        };
        let table = String::from_iter(leaves(&for_people(), "").into_iter().map(row));
        let table = format!("|---|---|---|\n{table}\n");
        let manual = include_str!("../../docs/reference/cli.md");
        assert!(manual.contains(&table), "docs/reference/cli.md should have these rows:\n{table}");
    }
}

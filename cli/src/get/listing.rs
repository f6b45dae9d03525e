//! What it takes to list a kind of thing, and to find one by its name.

use anyhow::Context;
use tartfleet_model::base::{Time, nearest};
use tartfleet_service::now;

use crate::output;

type Values<T> = fn(&T) -> Vec<String>;

pub struct Listing<T: 'static, const N: usize> {
    /// The kind's name, as `get` takes it.
    pub kind: &'static str,
    pub headings: [&'static str; N],
    pub row: fn(&T, Time) -> [String; N],
    /// An item's unique id.
    pub id: fn(&T) -> String,
    /// Another name by which an item can be found.
    pub alias: fn(&T) -> Option<String>,
    pub facets: &'static [(Facet, Values<T>)],
    pub states: &'static [&'static [&'static str]],
    /// Whether old items drop out of the list by themselves, so that a watch need not report it.
    pub is_log: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Facet {
    Pool,
    Node,
    State,
    Repo,
    Label,
}

impl Facet {
    /// The form in which values are compared, so that `not-ready` finds `NotReady`.
    pub fn tidy(self, value: &str) -> String {
        let value = value.trim().to_lowercase();
        if self == Self::State { value.replace(['-', '_'], "") } else { value }
    }
}

impl<T, const N: usize> Listing<T, N> {
    pub fn is_called(&self, item: &T, name: &str) -> bool {
        let mut names = [(self.id)(item)].into_iter().chain((self.alias)(item));
        names.any(|known| known.eq_ignore_ascii_case(name.trim()))
    }

    pub fn find(&self, name: &str, mut items: Vec<T>) -> anyhow::Result<T> {
        let found = items.iter().position(|item| self.is_called(item, name));
        let found = found.with_context(|| self.lacks(name, &items))?;
        Ok(items.swap_remove(found))
    }

    /// What to say when none of `items` is called `name`.
    pub fn lacks(&self, name: &str, items: &[T]) -> String {
        let names = Vec::from_iter(
            items.iter().map(|item| (self.alias)(item).unwrap_or_else(|| (self.id)(item))),
        );
        let guess = nearest(name, names.iter().map(String::as_str));
        let guess = guess.map(|guess| format!("the nearest is {guess}, and ")).unwrap_or_default();
        format!(
            "none of the {0} is called {name:?}; {guess}`tartfleet get {0}` lists them",
            self.kind
        )
    }

    pub fn print(&self, items: &[T]) -> anyhow::Result<()> {
        let now = now();
        output::table(self.headings, items.iter().map(|item| (self.row)(item, now)))
    }
}

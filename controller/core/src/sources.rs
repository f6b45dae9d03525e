//! Where news of jobs comes from, and when each place last answered.

use std::fmt;

use tartfleet_model::{Demand, GitHub, GitHubUrl, Pool, ScaleSetName, SourceView, Time};

use crate::Cluster;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    ScaleSet(ScaleSetName),
    /// Deliveries, however they come.
    Webhooks,
    Queue(String),
    /// The periodic look for what was missed.
    Sweep(GitHubUrl),
    /// Which runner program is current.
    Releases(GitHubUrl),
}

#[derive(Clone, Debug, Default)]
pub struct Answering {
    last: Option<Time>,
    pub error: Option<String>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ScaleSet(name) => write!(f, "scale set {name}"),
            Self::Webhooks => f.write_str("webhooks"),
            Self::Queue(url) => write!(f, "queue {url}"),
            Self::Releases(url) => write!(f, "runner releases of {url}"),
            Self::Sweep(url) => write!(f, "sweep of {url}"),
        }
    }
}

impl Source {
    pub(crate) fn of(pool: &Pool, github: &GitHub) -> Vec<Self> {
        let mut sources = match pool.demand {
            Demand::ScaleSet => vec![Self::ScaleSet(ScaleSetName::of(pool, github))],
            Demand::Webhook => {
                let queue = github.sqs_queue_url.iter().map(|url| Self::Queue(url.to_string()));
                queue.chain([Self::Webhooks]).collect()
            }
        };
        sources.extend([Self::Sweep(github.url.clone()), Self::Releases(github.url.clone())]);
        sources
    }
}

impl Cluster {
    pub fn source_answered(&mut self, source: &Source, now: Time) {
        let answering = Answering { last: Some(now), error: None };
        if self.sources.insert(source.clone(), answering).is_some_and(|it| it.error.is_some()) {
            self.doubts.hurry(now);
        }
    }

    /// Returns whether that is news, and so worth logging.
    pub fn source_failed(&mut self, source: &Source, error: String) -> bool {
        let before = self.sources.entry(source.clone()).or_default().error.replace(error.clone());
        before != Some(error)
    }

    /// The pools' sources, and any set that is still being removed.
    pub(crate) fn sources_in_use(&self) -> Vec<Source> {
        let pools = self.fleet.pools_with_github().flat_map(|(pool, it)| Source::of(pool, it));
        let mut sources: Vec<_> =
            pools.chain(self.scale_sets.keys().cloned().map(Source::ScaleSet)).collect();
        sources.sort();
        sources.dedup();
        sources
    }

    pub fn source_views(&self) -> Vec<SourceView> {
        self.sources_in_use().iter().map(|source| self.source_view(source)).collect()
    }

    fn source_view(&self, source: &Source) -> SourceView {
        let Answering { last, error } = self.sources.get(source).cloned().unwrap_or_default();
        SourceView { name: source.to_string(), last_answered: last, error }
    }
}

//! Running one test on each source of demand.

use tartfleet_sim::github::{Endpoint, Flow};

/// Where a deployment's pools hear of their jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Webhooks,
    ScaleSet(Flow),
}

impl Source {
    pub const GITHUB_COM: Self = Self::ScaleSet(Flow::GitHubCom);

    pub fn jit_endpoint(self) -> Endpoint {
        match self {
            Self::Webhooks => Endpoint::GenerateJitConfig,
            Self::ScaleSet(_) => Endpoint::GenerateScaleSetJitConfig,
        }
    }
}

/// Makes each of these functions of a [`Source`] a test for each source.
#[macro_export]
macro_rules! on_every_source {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use tartfleet_sim::github::Flow;

            #[tokio::test]
            async fn on_webhooks() {
                super::$test($crate::Source::Webhooks).await;
            }

            #[tokio::test]
            async fn on_a_github_com_scale_set() {
                super::$test($crate::Source::ScaleSet(Flow::GitHubCom)).await;
            }

            #[tokio::test]
            async fn on_a_ghes_scale_set() {
                super::$test($crate::Source::ScaleSet(Flow::Ghes)).await;
            }
        }
    )*};
}

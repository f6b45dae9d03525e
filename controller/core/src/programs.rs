//! The runner program that each GitHub offers, for nodes to supply to older images.

use tartfleet_model::{GitHub, GitHubUrl, PoolProgram, RunnerProgram};

use crate::Cluster;

impl Cluster {
    pub fn program_offered(&mut self, url: &GitHubUrl, program: RunnerProgram) {
        self.programs.retain(|url, _| self.fleet.githubs().iter().any(|it| it.url == *url));
        if self.programs.insert(url.clone(), program.clone()) != Some(program) {
            self.touched_nodes.extend(self.nodes.keys().cloned());
        }
    }

    /// Each pool's runner program, where it is known, with the block to download it by.
    pub fn programs(&self) -> impl Iterator<Item = (PoolProgram, &GitHub)> {
        self.fleet.pools_with_github().filter_map(|(pool, github)| {
            let program = self.programs.get(&github.url)?.clone();
            Some((
                PoolProgram { pool: pool.name.clone(), image: self.spec_of(pool).image, program },
                github,
            ))
        })
    }
}

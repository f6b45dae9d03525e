//! The reconcile pass, which does everything that is due because time has passed.

use tartfleet_model::base::Time;

use super::sources::Effect;
use crate::cluster::{Cluster, seen};

impl Cluster {
    /// Call it soon after any change, and every second or few. Each step reads what those before it
    /// have decided, so their order matters.
    pub fn reconcile(&mut self, now: Time) -> Vec<Effect> {
        let passed = self.clock.begin_pass(now);
        self.follow_schedules(now);

        // First it is settled which nodes are in service, as every later step depends on that.
        self.events.extend(self.nodes.evaluate_health(&self.settings, &self.clock, now));
        self.nodes.list_silent(&self.runners);
        self.check_maintained_nodes(now);
        self.evaluate_strikes(now);
        self.evaluate_job_results(now);
        self.advance_reboots(now);

        // The rollouts decide which images are needed, the disks where they fit, and then pulls
        // begin.
        self.advance_rollouts(now);
        self.images.allot_disks(&self.pools, seen!(self), now);
        self.images.grant_pull_slots(seen!(self));
        self.pass_on_image_changes();

        // Whatever has had its time goes before demand is counted, so that it is replaced in this
        // pass.
        self.enforce_deadlines(now);
        self.reconcile_holds(now);
        self.reconcile_caches(now);
        self.expire_jobs(now);
        self.expire_retries(now);
        self.tokens.expire(&self.clock, now);
        self.expire_logins(now);
        self.credentials.expire(&self.clock, now);

        // The sources decide which pool each job counts for, and the rounds which jobs count at
        // all. Jobs get their runners, and warm VMs get the room that is left under `max_runners`.
        self.reconcile_sources(now);
        self.evaluate_demand(passed, now);
        self.scale_pools(now);
        self.place_reservations();
        self.size_warm_pools(now);

        // The accounts read the runners as they now are.
        self.meter.read(&self.hosts, seen!(self), now);
        self.enter_timed_jobs(now);

        // The calls come last, so that a runner that was retired above is deregistered at once.
        let effects = self.due_effects(now);

        // The accounts and the calls have now read how each runner ended.
        self.history.trim(self.settings.history_bytes);
        effects
    }

    /// Whether something has happened that calls for a reconcile pass, though it changed no record.
    pub fn wants_reconcile(&self) -> bool {
        self.images.has_pulls_to_reconsider()
    }
}

//! The calls behind the `tartfleet` command.

use std::sync::Arc;

use tartfleet_core::{NodeError, RecreateError};
use tartfleet_dashboard::NoPage;
use tartfleet_model::access::Role;
use tartfleet_model::base::{NodeName, Period, PoolName};
use tartfleet_model::node::Admission;
use tartfleet_model::rollout::RolloutAction;
use tartfleet_model::view::JobView;
use tartfleet_proto::{
    Identity,
    pb::{self, admin_server::Admin, steer_rollout_request::Target},
    wire::{Malformed, Wire},
};
use tartfleet_service::now;
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status};

use super::{Answer, Api, LEDGER_PAGE, Stream, dashboard, logs, lookup, operations};
use crate::{doctor, leader::Leader};

impl Api {
    fn viewer<T>(&self, request: Request<T>) -> Result<(Arc<Leader>, T), Status> {
        let (_, leader) = self.admit(&request, Role::PEOPLE)?;
        Ok((leader, request.into_inner()))
    }
}

#[tonic::async_trait]
impl Admin for Api {
    async fn apply(&self, request: Request<pb::ApplyRequest>) -> Answer<pb::ApplyResponse> {
        self.apply_fleet(request).await
    }

    async fn diff(&self, request: Request<pb::DiffRequest>) -> Answer<pb::ApplyResponse> {
        self.diff_fleet(&request)
    }

    async fn get_fleet(
        &self,
        request: Request<pb::GetFleetRequest>,
    ) -> Answer<pb::GetFleetResponse> {
        self.show_fleet(&request)
    }

    async fn list_schedules(
        &self,
        request: Request<pb::ListSchedulesRequest>,
    ) -> Answer<pb::ListSchedulesResponse> {
        let (leader, _) = self.viewer(request)?;
        let schedules = leader.read(|cluster| cluster.schedule_views(now())).to_wire();
        Ok(pb::ListSchedulesResponse { schedules }.into())
    }

    async fn list_pools(
        &self,
        request: Request<pb::ListPoolsRequest>,
    ) -> Answer<pb::ListPoolsResponse> {
        let (leader, _) = self.viewer(request)?;
        let pools = leader.read(|cluster| cluster.pool_views(now())).to_wire();
        Ok(pb::ListPoolsResponse { pools }.into())
    }

    async fn list_nodes(
        &self,
        request: Request<pb::ListNodesRequest>,
    ) -> Answer<pb::ListNodesResponse> {
        let (caller, leader) = self.admit(&request, Role::PEOPLE)?;
        let mut nodes = leader.read(|cluster| cluster.node_views());
        let vms =
            nodes.iter_mut().flat_map(|view| &mut view.status).flat_map(|status| &mut status.vms);
        vms.for_each(|vm| hide_from_viewer(&caller, &mut vm.log_tail));
        build_aside(move || pb::ListNodesResponse { nodes: nodes.to_wire() }).await
    }

    async fn list_runners(
        &self,
        request: Request<pb::ListRunnersRequest>,
    ) -> Answer<pb::ListRunnersResponse> {
        let (caller, leader) = self.admit(&request, Role::PEOPLE)?;
        let list = leader.read(|cluster| cluster.runner_list(request.get_ref().all));
        build_aside(move || {
            let runners = list.views().map(|mut view| {
                hide_from_viewer(&caller, &mut view.runner.log_tail);
                view.to_wire()
            });
            pb::ListRunnersResponse { runners: runners.collect() }
        })
        .await
    }

    async fn list_jobs(
        &self,
        request: Request<pb::ListJobsRequest>,
    ) -> Answer<pb::ListJobsResponse> {
        let (caller, leader) = self.admit(&request, Role::EVERY_PERSON)?;
        let list = leader.read(|cluster| cluster.job_list(&caller.scope, request.get_ref().all));
        build_aside(|| {
            let mut answer = pb::ListJobsResponse::default();
            for JobView { job, node } in list.views() {
                answer.nodes.extend(node.map(|node| (job.id.to_string(), node.to_string())));
                answer.jobs.push(job.to_wire());
            }
            answer
        })
        .await
    }

    async fn list_hosts(
        &self,
        request: Request<pb::ListHostsRequest>,
    ) -> Answer<pb::ListHostsResponse> {
        let (leader, request) = self.viewer(request)?;
        let hosts = leader.read(|cluster| cluster.host_views(request.all, now())).to_wire();
        Ok(pb::ListHostsResponse { hosts }.into())
    }

    async fn list_events(
        &self,
        request: Request<pb::ListEventsRequest>,
    ) -> Answer<pb::ListEventsResponse> {
        let (leader, _) = self.viewer(request)?;
        let events = leader.read(|cluster| cluster.events().map(Wire::to_wire).collect());
        Ok(pb::ListEventsResponse { events }.into())
    }

    async fn get_plan(&self, request: Request<pb::GetPlanRequest>) -> Answer<pb::Plan> {
        let (leader, _) = self.viewer(request)?;
        let missing = match leader.fleet.borrow().node_groups.is_empty() {
            true => {
                "there is nothing to plan, as fleet.yaml has no node_groups; \
                 `tartfleet advise` says how many Macs to own"
            }
            false => "no scaler has made a plan; start `tartfleet-scaler run`",
        };
        let plan = leader.read(|cluster| cluster.scaler_plan().map(Wire::to_wire));
        plan.map(Response::new).ok_or_else(|| Status::failed_precondition(missing))
    }

    async fn list_ledger(
        &self,
        request: Request<pb::LedgerRequest>,
    ) -> Answer<pb::ListLedgerResponse> {
        let (leader, request) = self.viewer(request)?;
        let (jobs, cursor) = leader.read(|cluster| cluster.ledger(request.cursor, LEDGER_PAGE));
        Ok(pb::ListLedgerResponse { jobs: jobs.to_wire(), cursor }.into())
    }

    async fn seed_ledger(
        &self,
        request: Request<pb::SeedLedgerRequest>,
    ) -> Answer<pb::SeedLedgerResponse> {
        let action = format!("seed {} jobs", request.get_ref().jobs.len());
        let attempt = self.attempt(&request, Role::OPERATORS, action)?;
        let jobs = Wire::from_wire(request.into_inner().jobs)?;
        let seeded = attempt.commit(|cluster, _| Ok(cluster.seed(jobs))).await?;
        Ok(pb::SeedLedgerResponse {
            entered: seeded.entered as u64,
            dropped: seeded.dropped as u64,
        }
        .into())
    }

    async fn get_cost(&self, request: Request<pb::Period>) -> Answer<pb::GetCostResponse> {
        let (leader, request) = self.viewer(request)?;
        let period = Period::from_wire(request)?;
        let lines = leader.read(|cluster| cluster.cost(period, now()));
        let lines = lines.map_err(|error| Status::out_of_range(error.to_string()))?.to_wire();
        Ok(pb::GetCostResponse { lines }.into())
    }

    async fn explain(&self, request: Request<pb::ExplainRequest>) -> Answer<pb::Explanation> {
        let (caller, leader) = self.admit(&request, Role::EVERY_PERSON)?;
        let job =
            lookup::job(&self.context.sources, &leader, &caller.scope, &request.get_ref().job)
                .await?;
        let mut explanation = leader.read(|cluster| cluster.explain(job, now()));
        caller.scope.redact(&mut explanation);
        explanation
            .runner
            .iter_mut()
            .for_each(|runner| hide_from_viewer(&caller, &mut runner.log_tail));
        Ok(Response::new(explanation.to_wire()))
    }

    async fn get_status(&self, request: Request<pb::GetStatusRequest>) -> Answer<pb::FleetStatus> {
        let (leader, _) = self.viewer(request)?;
        let process = self.context.process_status();
        Ok(Response::new(leader.read(|cluster| cluster.status(process, now())).to_wire()))
    }

    async fn get_page(&self, request: Request<pb::GetPageRequest>) -> Answer<pb::GetPageResponse> {
        let (caller, leader) = self.admit(&request, Role::EVERY_PERSON)?;
        let (who, target) = (caller.credential(), &request.get_ref().target);
        match dashboard::page(&self.context, &leader, &who, target).await {
            Ok(html) => Ok(pb::GetPageResponse { html }.into()),
            Err(NoPage::NotFound(why)) => Err(Status::not_found(why)),
            Err(NoPage::Denied(why)) => Err(Status::permission_denied(why)),
            Err(NoPage::Unavailable(why)) => Err(Status::unavailable(why)),
        }
    }

    async fn examine(&self, request: Request<pb::ExamineRequest>) -> Answer<pb::ExamineResponse> {
        let (_, leader) = self.admit(&request, Role::OPERATORS)?;
        let checks = doctor::check_cluster(&self.context, &leader).await.to_wire();
        Ok(pb::ExamineResponse { checks }.into())
    }

    type GetLogStream = Stream<pb::GetLogResponse>;

    async fn get_log(&self, request: Request<pb::GetLogRequest>) -> Answer<Self::GetLogStream> {
        let (caller, leader) = self.admit(&request, Role::DEBUGGERS)?;
        let request = request.into_inner();
        let runner =
            lookup::runner(&self.context.sources, &leader, &caller.scope, &request.target).await?;
        let (parts, stream) = tokio::sync::mpsc::channel(4);
        tokio::spawn(logs::relay(leader, caller, runner, request.follow, parts));
        Ok(Stream::new(stream).into())
    }

    async fn list_rollouts(
        &self,
        request: Request<pb::ListRolloutsRequest>,
    ) -> Answer<pb::ListRolloutsResponse> {
        let (leader, _) = self.viewer(request)?;
        let pools = leader.read(|cluster| cluster.pools_with_rollout(|_| true));
        let rollouts =
            pools.iter().filter_map(|pool| leader.read(|cluster| cluster.rollout_view(pool)));
        let rollouts = Vec::from_iter(rollouts).to_wire();
        let ami_rollouts = leader.read(|cluster| cluster.ami_rollout_views()).to_wire();
        Ok(pb::ListRolloutsResponse { rollouts, ami_rollouts }.into())
    }

    async fn steer_rollout(
        &self,
        request: Request<pb::SteerRolloutRequest>,
    ) -> Answer<pb::SteerRolloutResponse> {
        let pb::SteerRolloutRequest { steer, target, to_revision } = request.get_ref().clone();
        let subject = target.iter().map(|(Target::Pool(name) | Target::NodeGroup(name))| &**name);
        let verb =
            RolloutAction::from_wire(steer).map_or("unspecified".into(), |steer| steer.to_string());
        let to = to_revision.map(|number| format!(" --to {number}")).unwrap_or_default();
        let action = format!("rollout {verb} {}{to}", String::from_iter(subject));
        let attempt = self.attempt(&request, Role::OPERATORS, action)?;
        let steered = attempt.commit(|cluster, now| {
            let steer = RolloutAction::from_wire(steer)?;
            let steered = match target.ok_or(Malformed::Missing("target"))? {
                Target::Pool(pool) => {
                    let pool = Wire::from_wire(pool)?;
                    match to_revision.filter(|_| steer == RolloutAction::Undo) {
                        Some(number) => cluster.undo_to(&pool, Wire::from_wire(number)?, now),
                        None => cluster.act_on_rollout(&pool, steer, now),
                    }
                    .map_err(|error| error.to_string())
                }
                Target::NodeGroup(group) => {
                    (cluster.act_on_ami_rollout(&Wire::from_wire(group)?, steer, now))
                        .map_err(|error| error.to_string())
                }
            };
            steered.map_err(Status::failed_precondition)
        });
        steered.await?;
        Ok(pb::SteerRolloutResponse {}.into())
    }

    async fn recreate_scale_set(
        &self,
        request: Request<pb::RecreateScaleSetRequest>,
    ) -> Answer<pb::RecreateScaleSetResponse> {
        let pool = request.get_ref().pool.clone();
        let attempt = self.attempt(&request, Role::OPERATORS, format!("recreate {pool}"))?;
        let pool = PoolName::from_wire(pool)?;
        let refusal = |error: RecreateError| Status::failed_precondition(error.to_string());
        attempt.commit(|cluster, now| cluster.recreate_set(&pool, now).map_err(refusal)).await?;
        Ok(pb::RecreateScaleSetResponse {}.into())
    }

    async fn set_admission(
        &self,
        request: Request<pb::SetAdmissionRequest>,
    ) -> Answer<pb::SetAdmissionResponse> {
        let pb::SetAdmissionRequest { node, more_nodes, admission, force, reason, indefinitely } =
            request.get_ref().clone();
        let nodes = [vec![node], more_nodes].concat();
        let verb = match request.get_ref().admission() {
            pb::Admission::Open => "uncordon",
            pb::Admission::Draining => "drain",
            pb::Admission::Cordoned | pb::Admission::Unspecified => "cordon",
        };
        let action = on_node(verb, &operations::listed(&nodes), force)
            + if indefinitely { " --indefinitely" } else { "" }
            + &operations::reason_flag(reason.as_deref());
        let attempt = self.attempt(&request, Role::OPERATORS, action)?;
        let (nodes, admission) = (operations::node_names(nodes)?, Admission::from_wire(admission)?);
        let note = operations::note(&attempt, reason, indefinitely);
        attempt
            .commit(|cluster, now| {
                cluster.set_admissions(&nodes, admission, force, &note, now).map_err(refusal)
            })
            .await?;
        Ok(pb::SetAdmissionResponse {}.into())
    }

    async fn remove_node(
        &self,
        request: Request<pb::RemoveNodeRequest>,
    ) -> Answer<pb::RemoveNodeResponse> {
        let pb::RemoveNodeRequest { node, force } = request.get_ref().clone();
        let attempt = self.attempt(&request, Role::ADMINS, on_node("remove", &node, force))?;
        let node = NodeName::from_wire(node)?;
        attempt
            .commit(|cluster, now| cluster.remove_node(&node, force, now).map_err(refusal))
            .await?;
        Ok(pb::RemoveNodeResponse {}.into())
    }

    async fn create_token(
        &self,
        request: Request<pb::CreateTokenRequest>,
    ) -> Answer<pb::CreateTokenResponse> {
        self.issue_token(request).await
    }
}

/// Builds a long answer on a thread of its own, so that nodes and jobs do not wait behind it.
async fn build_aside<T: Send + 'static>(build: impl FnOnce() -> T + Send + 'static) -> Answer<T> {
    let answer = spawn_blocking(build).await;
    answer.map(Response::new).map_err(|error| Status::internal(error.to_string()))
}

fn hide_from_viewer(caller: &Identity, log: &mut String) {
    if !caller.role.reads_logs() {
        log.clear();
    }
}

fn on_node(verb: &str, node: &str, force: bool) -> String {
    format!("{verb} {node}{}", if force { " --force" } else { "" })
}

fn refusal(error: NodeError) -> Status {
    match error {
        NodeError::Unknown(_) => Status::not_found(error.to_string()),
        NodeError::HasRunners(_)
        | NodeError::Leaving(_)
        | NodeError::InMaintenance(_)
        | NodeError::Rebooting(_) => Status::failed_precondition(error.to_string()),
    }
}

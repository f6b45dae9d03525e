//! The calls behind the `tartfleet` command.

use std::{sync::Arc, time::Duration};

use tartfleet_core::{NodeError, Surroundings, Token};
use tartfleet_model::{Admission, Check, CheckState, Fleet, NodeName, Period, Role, Steer};
use tartfleet_proto::{
    pb::{self, admin_server::Admin, steer_rollout_request::Target},
    wire::{Malformed, Wire},
};
use tartfleet_service::now;
use tonic::{Request, Response, Status};
use tracing::info;

use super::{Answer, Api, LEDGER_PAGE, Stream};
use crate::{doctor, leader::Leader, logs, lookup};

impl Api {
    fn admin<T>(&self, request: Request<T>) -> Result<(Arc<Leader>, T), Status> {
        let (_, leader) = self.admit(&request, &[Role::Admin])?;
        Ok((leader, request.into_inner()))
    }
}

#[tonic::async_trait]
impl Admin for Api {
    async fn apply(&self, request: Request<pb::ApplyRequest>) -> Answer<pb::ApplyResponse> {
        let (leader, request) = self.admin(request)?;
        let fleet = (self.0.read_fleet(&request.yaml))
            .map_err(|mistake| Status::invalid_argument(mistake.to_string()))?;
        let after = yaml(&fleet)?;
        let applied = leader.commit(|cluster, now| {
            let before = cluster.fleet().clone();
            let unfit = fleet.pools.iter().filter(|pool| !cluster.could_be_held(pool, &fleet));
            let warnings = unfit.map(|pool| {
                format!("pool {} fits no node, so its jobs will wait; check its cpu, memory and selector", pool.name)
            });
            let warnings = warnings.collect();
            if !request.dry_run && fleet != before {
                info!("applying a new fleet");
                cluster.apply(fleet, now);
            }
            (before, warnings)
        });
        let (before, warnings) = applied.await?;
        Ok(pb::ApplyResponse { before: yaml(&before)?, after, warnings }.into())
    }

    async fn list_schedules(
        &self,
        request: Request<pb::ListSchedulesRequest>,
    ) -> Answer<pb::ListSchedulesResponse> {
        let (leader, _) = self.admin(request)?;
        let schedules = leader.read(|cluster| cluster.schedule_views(now())).to_wire();
        Ok(pb::ListSchedulesResponse { schedules }.into())
    }

    async fn list_pools(
        &self,
        request: Request<pb::ListPoolsRequest>,
    ) -> Answer<pb::ListPoolsResponse> {
        let (leader, _) = self.admin(request)?;
        let pools = leader.read(|cluster| cluster.pool_views(now())).to_wire();
        Ok(pb::ListPoolsResponse { pools }.into())
    }

    async fn list_nodes(
        &self,
        request: Request<pb::ListNodesRequest>,
    ) -> Answer<pb::ListNodesResponse> {
        let (leader, _) = self.admin(request)?;
        let nodes = leader.read(|cluster| cluster.node_views()).to_wire();
        Ok(pb::ListNodesResponse { nodes }.into())
    }

    async fn list_runners(
        &self,
        request: Request<pb::ListRunnersRequest>,
    ) -> Answer<pb::ListRunnersResponse> {
        let (leader, request) = self.admin(request)?;
        let runners = leader.read(|cluster| cluster.runner_views(request.all)).to_wire();
        Ok(pb::ListRunnersResponse { runners }.into())
    }

    async fn list_jobs(
        &self,
        request: Request<pb::ListJobsRequest>,
    ) -> Answer<pb::ListJobsResponse> {
        let (leader, request) = self.admin(request)?;
        let jobs = leader.read(|cluster| cluster.job_views(request.all)).to_wire();
        Ok(pb::ListJobsResponse { jobs }.into())
    }

    async fn list_hosts(
        &self,
        request: Request<pb::ListHostsRequest>,
    ) -> Answer<pb::ListHostsResponse> {
        let (leader, request) = self.admin(request)?;
        let hosts = leader.read(|cluster| cluster.host_views(request.all, now())).to_wire();
        Ok(pb::ListHostsResponse { hosts }.into())
    }

    async fn list_events(
        &self,
        request: Request<pb::ListEventsRequest>,
    ) -> Answer<pb::ListEventsResponse> {
        let (leader, _) = self.admin(request)?;
        let events = leader.read(|cluster| cluster.events().map(Wire::to_wire).collect());
        Ok(pb::ListEventsResponse { events }.into())
    }

    async fn get_plan(&self, request: Request<pb::GetPlanRequest>) -> Answer<pb::Plan> {
        let (leader, _) = self.admin(request)?;
        let missing = "no scaler has made a plan; start `tartfleet-scaler run`";
        let plan = leader.read(|cluster| cluster.scaler_plan().map(Wire::to_wire));
        plan.map(Response::new).ok_or_else(|| Status::failed_precondition(missing))
    }

    async fn list_ledger(
        &self,
        request: Request<pb::LedgerRequest>,
    ) -> Answer<pb::ListLedgerResponse> {
        let (leader, request) = self.admin(request)?;
        let (jobs, cursor) = leader.read(|cluster| cluster.ledger(request.cursor, LEDGER_PAGE));
        Ok(pb::ListLedgerResponse { jobs: jobs.to_wire(), cursor }.into())
    }

    async fn seed_ledger(
        &self,
        request: Request<pb::SeedLedgerRequest>,
    ) -> Answer<pb::SeedLedgerResponse> {
        let (leader, request) = self.admin(request)?;
        let jobs = Wire::from_wire(request.jobs)?;
        let entered = leader.commit(|cluster, _| cluster.seed(jobs)).await? as u64;
        Ok(pb::SeedLedgerResponse { entered }.into())
    }

    async fn get_cost(&self, request: Request<pb::Period>) -> Answer<pb::GetCostResponse> {
        let (leader, request) = self.admin(request)?;
        let period = Period::from_wire(request)?;
        let lines = leader.read(|cluster| cluster.cost(period, now()));
        let lines = lines.map_err(|error| Status::out_of_range(error.to_string()))?.to_wire();
        Ok(pb::GetCostResponse { lines }.into())
    }

    async fn explain(&self, request: Request<pb::ExplainRequest>) -> Answer<pb::Explanation> {
        let (leader, request) = self.admin(request)?;
        let query = request.job.parse().map_err(Malformed::from)?;
        let job = lookup::find(&self.0, &leader, query).await?;
        Ok(Response::new(leader.read(|cluster| cluster.explain(job, now())).to_wire()))
    }

    async fn get_status(&self, request: Request<pb::GetStatusRequest>) -> Answer<pb::FleetStatus> {
        let (leader, _) = self.admin(request)?;
        let around = Surroundings {
            store_fault: self.0.store_fault.lock().clone(),
            has_webhook_listener: self.0.has_webhook_listener,
            apis: self.0.github.views(),
        };
        Ok(Response::new(leader.read(|cluster| cluster.status(around, now())).to_wire()))
    }

    async fn examine(&self, request: Request<pb::ExamineRequest>) -> Answer<pb::ExamineResponse> {
        let (leader, _) = self.admin(request)?;
        let fleet = leader.fleet.borrow().clone();
        let mut checks = doctor::examine(&fleet, &self.0.github, &self.0.secrets).await;
        // Some faults, such as a session that another holds, show only in use.
        let sources = leader.read(|cluster| cluster.source_views()).into_iter();
        checks.extend(
            sources.filter_map(|it| Some(Check::new(it.name, CheckState::Warning, it.error?))),
        );
        let checks = checks.to_wire();
        Ok(pb::ExamineResponse { checks }.into())
    }

    type GetLogStream = Stream<pb::GetLogResponse>;

    async fn get_log(&self, request: Request<pb::GetLogRequest>) -> Answer<Self::GetLogStream> {
        let (leader, request) = self.admin(request)?;
        let runner = match request.target.parse() {
            Ok(name) => (leader.read(|cluster| cluster.runner(&name).cloned()))
                .ok_or_else(|| Status::not_found(format!("no runner {name} is remembered")))?,
            Err(_) => {
                let query = request.target.parse().map_err(Malformed::from)?;
                let job = lookup::find(&self.0, &leader, query).await?;
                let it = leader.read(|cluster| cluster.explain(job, now()));
                it.runner.ok_or_else(|| {
                    Status::not_found(format!("it has no log here. {}", it.summary))
                })?
            }
        };
        let (parts, stream) = tokio::sync::mpsc::channel(4);
        tokio::spawn(logs::relay(leader, runner, request.follow, parts));
        Ok(Stream::new(stream).into())
    }

    async fn list_rollouts(
        &self,
        request: Request<pb::ListRolloutsRequest>,
    ) -> Answer<pb::ListRolloutsResponse> {
        let (leader, _) = self.admin(request)?;
        let rollouts = leader.read(|cluster| cluster.rollout_views()).to_wire();
        let ami_rollouts = leader.read(|cluster| cluster.ami_rollout_views()).to_wire();
        Ok(pb::ListRolloutsResponse { rollouts, ami_rollouts }.into())
    }

    async fn steer_rollout(
        &self,
        request: Request<pb::SteerRolloutRequest>,
    ) -> Answer<pb::SteerRolloutResponse> {
        let (leader, request) = self.admin(request)?;
        let steer = Steer::from_wire(request.steer)?;
        let target = request.target.ok_or(Malformed::Missing("target"))?;
        let steered = match target.clone() {
            Target::Pool(pool) => {
                let pool = Wire::from_wire(pool)?;
                let steered = leader.commit(|it, now| it.steer_rollout(&pool, steer, now));
                steered.await?.map_err(|error| error.to_string())
            }
            Target::NodeGroup(group) => {
                let group = Wire::from_wire(group)?;
                let steered = leader.commit(|it, now| it.steer_ami_rollout(&group, steer, now));
                steered.await?.map_err(|error| error.to_string())
            }
        };
        steered.map_err(Status::failed_precondition)?;
        info!(?target, ?steer, "an admin steered a rollout");
        Ok(pb::SteerRolloutResponse {}.into())
    }

    async fn set_admission(
        &self,
        request: Request<pb::SetAdmissionRequest>,
    ) -> Answer<pb::SetAdmissionResponse> {
        let (leader, pb::SetAdmissionRequest { node, admission, force }) = self.admin(request)?;
        let (node, admission) = (NodeName::from_wire(node)?, Admission::from_wire(admission)?);
        let change =
            leader.commit(|cluster, now| cluster.set_admission(&node, admission, force, now));
        change.await?.map_err(refusal)?;
        info!(%node, %admission, force, "an admin changed a node's admission");
        Ok(pb::SetAdmissionResponse {}.into())
    }

    async fn remove_node(
        &self,
        request: Request<pb::RemoveNodeRequest>,
    ) -> Answer<pb::RemoveNodeResponse> {
        let (leader, pb::RemoveNodeRequest { node, force }) = self.admin(request)?;
        let node = NodeName::from_wire(node)?;
        leader
            .commit(|cluster, now| cluster.remove_node(&node, force, now))
            .await?
            .map_err(refusal)?;
        info!(%node, force, "an admin removed a node");
        Ok(pb::RemoveNodeResponse {}.into())
    }

    async fn create_token(
        &self,
        request: Request<pb::CreateTokenRequest>,
    ) -> Answer<pb::CreateTokenResponse> {
        let (leader, request) = self.admin(request)?;
        let (role, ttl) = (Role::from_wire(request.role)?, Duration::from_wire(request.ttl)?);
        if role == Role::Controller {
            return Err(Status::invalid_argument(
                "a controller needs a copy of the CA, not a token",
            ));
        }
        let token = self.0.authority.new_token().map_err(|it| Status::internal(it.to_string()))?;
        let (hash, uses_left) = (token.hash().to_string(), request.uses);
        (leader.commit(|cluster, now| {
            cluster.add_token(Token { hash, role, expires: now + ttl, uses_left })
        }))
        .await?;
        Ok(pb::CreateTokenResponse { token: token.to_string() }.into())
    }
}

fn yaml(fleet: &Fleet) -> Result<String, Status> {
    fleet.to_yaml().map_err(|error| Status::internal(error.to_string()))
}

fn refusal(error: NodeError) -> Status {
    match error {
        NodeError::Unknown(_) => Status::not_found(error.to_string()),
        NodeError::HasRunners(_) | NodeError::Leaving(_) => {
            Status::failed_precondition(error.to_string())
        }
    }
}

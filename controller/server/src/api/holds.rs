//! The calls behind `hold`, `unhold` and `shell`.

use std::time::Duration;

use tartfleet_core::HoldError;
use tartfleet_model::{Hold, HoldId, Role, time::brief};
use tartfleet_proto::{
    pb::{self, holds_server::Holds, shell_input::Input},
    wire::{Malformed, Wire},
};
use tokio::sync::mpsc;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Api, Stream, gate::identify};
use crate::{leader::Leader, lookup, shells::Shell};

#[tonic::async_trait]
impl Holds for Api {
    async fn create_hold(&self, request: Request<pb::CreateHoldRequest>) -> Answer<pb::Hold> {
        let mut attempt = self.attempt(&request, Role::OPERATORS, "hold".into())?;
        let pb::CreateHoldRequest { pool, repository, length } = request.into_inner();
        let (pool, repository) = (Option::from_wire(pool)?, Option::from_wire(repository)?);
        let length = Some(Duration::from_wire(length)?).filter(|it| !it.is_zero());
        let length = length.ok_or(Malformed::Missing("length"))?;
        let subject = Hold::subject(pool.as_ref(), repository.as_ref());
        attempt.action = format!("hold the next failed job of {subject} for {}", brief(length));
        let hold = attempt.commit(|cluster, now| {
            let hold = cluster.hold(&attempt.who.name, pool, repository, length, now);
            hold.map_err(|error| match error {
                HoldError::TooMany(_) => Status::resource_exhausted(error.to_string()),
                _ => Status::invalid_argument(error.to_string()),
            })
        });
        Ok(Response::new(hold.await?.to_wire()))
    }

    async fn list_holds(
        &self,
        request: Request<pb::ListHoldsRequest>,
    ) -> Answer<pb::ListHoldsResponse> {
        let (_, leader) = self.admit(&request, Role::PEOPLE)?;
        let holds = leader.read(|cluster| cluster.holds().map(Wire::to_wire).collect());
        Ok(pb::ListHoldsResponse { holds }.into())
    }

    async fn delete_hold(&self, request: Request<pb::DeleteHoldRequest>) -> Answer<pb::Hold> {
        let mut attempt = self.attempt(&request, Role::OPERATORS, "unhold".into())?;
        let Hold { id, by, .. } =
            self.find_hold(&attempt.leader, &request.get_ref().target).await?;
        attempt.action = format!("unhold {id}, which {by} made");
        let why = format!("{} ended it", attempt.who.name);
        let hold = attempt.commit(|it, now| it.unhold(&id, &why, now).ok_or_else(|| unknown(&id)));
        Ok(Response::new(hold.await?.to_wire()))
    }

    type OpenShellStream = Stream<pb::ShellOutput>;

    async fn open_shell(
        &self,
        request: Request<Streaming<pb::ShellInput>>,
    ) -> Answer<Self::OpenShellStream> {
        let mut attempt = self.attempt(&request, Role::OPERATORS, "shell".into())?;
        let (person, mut inputs) = (identify(&request)?, request.into_inner());
        let Some(Input::Open(opening)) = inputs.message().await?.and_then(|it| it.input) else {
            return Err(Malformed::Missing("opening").into());
        };
        let hold = self.find_hold(&attempt.leader, &opening.target).await?;
        let vm = hold.vm.clone().ok_or_else(|| {
            let cure = "`tartfleet get holds --watch` shows when one does";
            Status::failed_precondition(format!("no job has failed for {} yet; {cure}", hold.id))
        })?;
        let command = String::from_iter(opening.command.iter().map(|word| format!(" {word:?}")));
        attempt.action = format!("shell in {} of {}{command}", vm.runner, hold.id);
        attempt.commit(|_, _| Ok(())).await?;
        let (outputs, stream) = mpsc::channel(4);
        tokio::spawn(Shell { hold, vm, opening, inputs, outputs }.relay(attempt.leader, person));
        Ok(Stream::new(stream).into())
    }
}

impl Api {
    /// By its id, or by the job or the runner whose VM it has.
    async fn find_hold(&self, leader: &Leader, target: &str) -> Result<Hold, Status> {
        if target.trim().starts_with(HoldId::PREFIX) {
            let id = HoldId::from_wire(target.into())?;
            let hold = leader.read(|cluster| cluster.holds().find(|it| it.id == id).cloned());
            return hold.ok_or_else(|| unknown(&id));
        }
        let runner = lookup::runner(&self.0, leader, target).await?;
        leader.read(|cluster| cluster.hold_on(&runner.name).cloned()).ok_or_else(|| {
            let why = match runner.phase.has_ended() {
                true => "its VM is gone",
                false => "it is still running, and a shell could disturb its job",
            };
            let cure = format!("tartfleet hold --pool {}", runner.pool);
            Status::failed_precondition(format!(
                "{why}; `{cure}` keeps the VM of the next job that fails"
            ))
        })
    }
}

fn unknown(id: &HoldId) -> Status {
    Status::not_found(format!("there is no {id}; `tartfleet events {id}` says if it has ended"))
}

//! The changes that we ask of AWS. Each is for one group, and is safe to repeat.

use tartfleet_model::{HostId, HostName, InstanceId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// Buy one host, tagged with this name. The name also makes the client token.
    Allocate(HostName),
    /// Add a host to the host resource group.
    Group(HostId),
    /// Protect instances from scale-in, however many.
    Protect(Vec<InstanceId>),
    SetDesired(u32),
    /// With the decrement. One that has gone already is done.
    Terminate(InstanceId),
    /// Make the terminate hook go on holding an instance.
    Hold(InstanceId),
    /// Let the terminate hook go. One that no longer holds it is done.
    LetGo(InstanceId),
    Ungroup(HostId),
    Release(HostId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    Allocated(HostId),
    /// AWS said no, in these words, and no try of this call had any effect.
    Refused(String),
    /// It may have worked.
    Unknown(String),
}

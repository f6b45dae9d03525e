//! The enums whose variants hold data, each of which travels as one flat message.

use tartfleet_model::{host::Intent, placement::Proposal};

use super::{Malformed, Wire};
use crate::pb::{self, intent::Kind};

impl Wire<pb::Proposal> for Proposal {
    fn to_wire(&self) -> pb::Proposal {
        let (runner, warm, pool, node) = match self.clone() {
            Self::Bind { runner, node } => (Some(runner), None, None, Some(node)),
            Self::Take { runner, warm } => (Some(runner), Some(warm), None, None),
            Self::Evict { warm } => (None, Some(warm), None, None),
            Self::Warm { pool, node } => (None, None, Some(pool), Some(node)),
        };
        pb::Proposal {
            runner: runner.to_wire(),
            warm: warm.to_wire(),
            pool: pool.to_wire(),
            node: node.to_wire(),
        }
    }

    fn from_wire(
        pb::Proposal { runner, warm, pool, node }: pb::Proposal,
    ) -> Result<Self, Malformed> {
        let (runner, warm) = (Option::from_wire(runner)?, Option::from_wire(warm)?);
        match (runner, warm, Option::from_wire(pool)?, Option::from_wire(node)?) {
            (Some(runner), None, None, Some(node)) => Ok(Self::Bind { runner, node }),
            (Some(runner), Some(warm), None, None) => Ok(Self::Take { runner, warm }),
            (None, Some(warm), None, None) => Ok(Self::Evict { warm }),
            (None, None, Some(pool), Some(node)) => Ok(Self::Warm { pool, node }),
            _ => Err(Malformed::Missing("Proposal")),
        }
    }
}

impl Wire<pb::Intent> for Intent {
    fn to_wire(&self) -> pb::Intent {
        let of = |kind: Kind| pb::Intent { kind: kind.into(), ..pb::Intent::default() };
        match self.clone() {
            Self::Surveyed { group, template: text, hardware, mishap } => {
                let (hardware, mishap) = (hardware.to_wire(), mishap.to_wire());
                pb::Intent { group: group.to_wire(), text, hardware, mishap, ..of(Kind::Surveyed) }
            }
            Self::Note { group, host, sighting } => {
                let (group, host, sighting) = (group.to_wire(), host.to_wire(), sighting.to_wire());
                pb::Intent { group, host, sighting, ..of(Kind::Note) }
            }
            Self::Withdraw { host, why: text } => {
                pb::Intent { host: host.to_wire(), text, ..of(Kind::Withdraw) }
            }
            Self::Swapped { host, failure } => {
                let text = failure.unwrap_or_default();
                pb::Intent { host: host.to_wire(), text, ..of(Kind::Swapped) }
            }
            Self::Swap { host, ami } => {
                pb::Intent { host: host.to_wire(), text: ami.to_wire(), ..of(Kind::Swap) }
            }
            Self::Buy { group, why: text } => {
                pb::Intent { group: group.to_wire(), text, ..of(Kind::Buy) }
            }
            Self::Shed { host } => pb::Intent { host: host.to_wire(), ..of(Kind::Shed) },
            Self::Drain { host, departure } => pb::Intent {
                host: host.to_wire(),
                departure: departure.to_wire(),
                ..of(Kind::Drain)
            },
            Self::Keep { host } => pb::Intent { host: host.to_wire(), ..of(Kind::Keep) },
            Self::Terminate { host } => pb::Intent { host: host.to_wire(), ..of(Kind::Terminate) },
            Self::Release { host } => pb::Intent { host: host.to_wire(), ..of(Kind::Release) },
        }
    }

    fn from_wire(wire: pb::Intent) -> Result<Self, Malformed> {
        let kind = wire.kind();
        let (group, host, text) = (wire.group.parse(), wire.host.parse(), wire.text);
        Ok(match kind {
            Kind::Unspecified => return Err(Malformed::Missing("Intent")),
            Kind::Surveyed => Self::Surveyed {
                group: group?,
                template: text,
                hardware: Wire::from_wire(wire.hardware)?,
                mishap: Wire::from_wire(wire.mishap)?,
            },
            Kind::Note => {
                Self::Note { group: group?, host: host?, sighting: Wire::from_wire(wire.sighting)? }
            }
            Kind::Withdraw => Self::Withdraw { host: host?, why: text },
            Kind::Swapped => {
                Self::Swapped { host: host?, failure: Some(text).filter(|text| !text.is_empty()) }
            }
            Kind::Swap => Self::Swap { host: host?, ami: text.parse()? },
            Kind::Buy => Self::Buy { group: group?, why: text },
            Kind::Shed => Self::Shed { host: host? },
            Kind::Drain => Self::Drain { host: host?, departure: Wire::from_wire(wire.departure)? },
            Kind::Keep => Self::Keep { host: host? },
            Kind::Terminate => Self::Terminate { host: host? },
            Kind::Release => Self::Release { host: host? },
        })
    }
}

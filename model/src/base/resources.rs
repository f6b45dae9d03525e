//! What a node has and a VM takes: slots, cores and memory.

use std::{fmt, iter::Sum, ops::Add, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Invalid, serde_as_text};

/// Apple's licence allows two macOS VMs on a Mac, and macOS enforces it.
pub const VMS_PER_NODE: u32 = 2;

/// The memory that is reserved for macOS, Tart and `tarter`.
pub const HOST_RESERVE: Memory = Memory::from_gib(4);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Memory {
    mib: u32,
}

impl Memory {
    pub const fn from_mib(mib: u32) -> Self {
        Self { mib }
    }

    pub const fn from_gib(gib: u32) -> Self {
        Self { mib: gib.saturating_mul(1024) }
    }

    pub const fn mib(self) -> u32 {
        self.mib
    }

    pub const fn saturating_sub(self, other: Self) -> Self {
        Self { mib: self.mib.saturating_sub(other.mib) }
    }
}

impl FromStr for Memory {
    type Err = Invalid;

    /// `8GB` is 8 GiB, as it is on the box of a Mac.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid =
            || Invalid::new(text, "an amount of memory", "give a number and a unit, as in 8GiB");
        let lower = text.trim().to_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).ok_or_else(invalid)?);
        let mib_per_unit = match unit {
            "m" | "mb" | "mi" | "mib" => 1.0,
            "g" | "gb" | "gi" | "gib" => 1024.0,
            _ => return Err(invalid()),
        };
        let mib = number.trim().parse::<f64>().map_err(|_| invalid())? * mib_per_unit;
        if (0.0..=f64::from(u32::MAX)).contains(&mib) {
            Ok(Self { mib: mib.round() as u32 })
        } else {
            Err(invalid())
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mib {
            mib if mib.is_multiple_of(1024) => write!(f, "{}GiB", mib / 1024),
            mib => write!(f, "{mib}MiB"),
        }
    }
}

serde_as_text!(Memory);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources {
    pub slots: u32,
    pub cpu: u32,
    pub memory: Memory,
}

impl Resources {
    /// What VMs may take of a Mac with this many cores and this much memory.
    pub fn of_mac(cpu: u32, memory: Memory) -> Self {
        Self { slots: VMS_PER_NODE, cpu, memory: memory.saturating_sub(HOST_RESERVE) }
    }

    pub fn covers(self, need: Self) -> bool {
        self.slots >= need.slots && self.cpu >= need.cpu && self.memory >= need.memory
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            slots: self.slots.saturating_sub(other.slots),
            cpu: self.cpu.saturating_sub(other.cpu),
            memory: self.memory.saturating_sub(other.memory),
        }
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            slots: self.slots.saturating_add(other.slots),
            cpu: self.cpu.saturating_add(other.cpu),
            memory: Memory::from_mib(self.memory.mib.saturating_add(other.memory.mib)),
        }
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

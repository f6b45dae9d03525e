//! The size of a file, a volume or a transfer.

use std::{fmt, iter::Sum, ops::Add, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Invalid;

/// In JSON it is a number of bytes. Its arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ByteSize(pub u64);

impl ByteSize {
    pub const fn mib(mib: u64) -> Self {
        Self(mib.saturating_mul(1 << 20))
    }

    pub const fn gib(gib: u64) -> Self {
        Self(gib.saturating_mul(1 << 30))
    }

    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub const fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Add for ByteSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for ByteSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}

impl FromStr for ByteSize {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let has_unit = text.trim().ends_with(char::is_alphabetic);
        let size = text.trim().parse::<bytesize::ByteSize>().ok().filter(|_| has_unit);
        let invalid = || Invalid::new(text, "a size", "give a number and a unit, as in 20GiB");
        size.map(|size| Self(size.as_u64())).ok_or_else(invalid)
    }
}

/// Rounds for people to read, as in `4.2 GiB`.
impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&bytesize::ByteSize(self.0).to_string())
    }
}

/// For `#[serde(with)]`: a size as `fleet.yaml` has it, such as `20GiB`, without rounding.
pub mod size_as_text {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::ByteSize;

    pub fn serialize<S: Serializer>(size: &ByteSize, output: S) -> Result<S::Ok, S::Error> {
        let units = [("GiB", 1 << 30), ("GB", 1_000_000_000), ("MiB", 1 << 20), ("MB", 1_000_000)];
        let exact = units.into_iter().find(|(_, bytes)| size.0.is_multiple_of(*bytes));
        let (unit, bytes) = exact.unwrap_or(("B", 1));
        output.collect_str(&format_args!("{}{unit}", size.0 / bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<ByteSize, D::Error> {
        String::deserialize(input)?.parse().map_err(Error::custom)
    }
}

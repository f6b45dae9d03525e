//! The sizes of a VM's disk and display, in the forms that Tart takes.

use std::{fmt, num::NonZeroU16, str::FromStr};

use crate::base::{Invalid, serde_as_text};

/// In gigabytes of 10^9 bytes, as Tart and the Finder count them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DiskSize(NonZeroU16);

impl DiskSize {
    pub fn gb(self) -> u16 {
        self.0.get()
    }
}

impl FromStr for DiskSize {
    type Err = Invalid;

    /// Rounds up to whole gigabytes.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let cure = "give a number and a unit, from 1GB to 65TB, as in 200GB";
        let invalid = || Invalid::new(text, "a disk size", cure);
        let lower = text.trim().to_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).ok_or_else(invalid)?);
        let bytes_per_unit = match unit {
            "g" | "gb" => 1e9,
            "gi" | "gib" => 1024_f64.powi(3),
            "t" | "tb" => 1e12,
            "ti" | "tib" => 1024_f64.powi(4),
            _ => return Err(invalid()),
        };
        let bytes = number.trim().parse::<f64>().map_err(|_| invalid())? * bytes_per_unit;
        let gb = u16::try_from((bytes.round() as u64).div_ceil(1_000_000_000)).ok();
        gb.and_then(NonZeroU16::new).map(Self).ok_or_else(invalid)
    }
}

impl fmt::Display for DiskSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}GB", self.0)
    }
}

serde_as_text!(DiskSize);

/// As in `1920x1080`, which is in points, or `1920x1080px`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DisplaySize {
    width: NonZeroU16,
    height: NonZeroU16,
    in_pixels: bool,
}

impl FromStr for DisplaySize {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_lowercase();
        let size = lower.strip_suffix("px").or(lower.strip_suffix("pt")).unwrap_or(&lower);
        let parsed = size.split_once(['x', '×']).and_then(|(width, height)| {
            let (width, height) = (width.trim().parse().ok()?, height.trim().parse().ok()?);
            Some(Self { width, height, in_pixels: lower.ends_with("px") })
        });
        let cure = "give a width and a height, as in 1920x1080, with px after them for pixels";
        parsed.ok_or_else(|| Invalid::new(text, "a display size", cure))
    }
}

impl fmt::Display for DisplaySize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}{}", self.width, self.height, if self.in_pixels { "px" } else { "" })
    }
}

serde_as_text!(DisplaySize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_size_is_rounded_up_to_what_tart_takes() {
        for (text, gb) in [("200GB", 200), ("200 gb", 200), ("200GiB", 215), ("1.1TB", 1100)] {
            assert_eq!(text.parse().map(DiskSize::gb), Ok(gb), "{text}");
        }
        for text in ["", "200", "0GB", "-5GB", "66TB", "200MB", "GB", "1e3GB", "NaN GB"] {
            assert!(text.parse::<DiskSize>().is_err(), "{text}");
        }
    }

    /// Tart itself reads any part that is not a number as "leave it as it is".
    #[test]
    fn a_display_size_has_two_numbers() {
        for (text, written) in
            [("1920x1080", "1920x1080"), ("800 × 600pt", "800x600"), ("800X600 px", "800x600px")]
        {
            assert_eq!(text.parse::<DisplaySize>().unwrap().to_string(), written);
        }
        for text in ["", "1920", "0x0", "1920x", "widexhigh", "1x2x3", "70000x1"] {
            assert!(text.parse::<DisplaySize>().is_err(), "{text}");
        }
    }
}

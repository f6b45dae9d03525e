//! The images that this tarter pulled, which are the only ones that it may delete.
//!
//! Each is known, and deleted, by the very name that was pulled. Deleting a tag leaves its data
//! for as long as another tag leads to it, or someone has pulled it by digest. If that was this
//! tarter, the digest takes the tag's place here and is deleted in its turn.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tartfleet_model::base::{ImageRef, Time};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub pulled: BTreeMap<ImageRef, Pulled>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pulled {
    /// `None` until it has been seen to be here.
    pub digest: Option<ImageRef>,
    /// When it was pulled, or last cloned.
    pub used: Time,
    /// Whether we pulled its digest too, so that Tart keeps the image if the tag moves.
    #[serde(default)]
    pub marked: bool,
}

impl Inventory {
    /// Removes a name from the inventory. A digest that we marked under it is still ours to delete.
    pub fn forget(&mut self, name: &ImageRef) {
        if let Some(Pulled { digest: Some(digest), used, marked: true }) = self.pulled.remove(name)
        {
            let pulled = Pulled { digest: Some(digest.clone()), used, marked: false };
            self.pulled.entry(digest).or_insert(pulled);
        }
    }

    /// The entry of a tag that we pulled, and that brought `digest`.
    pub fn tag_of(&mut self, digest: &ImageRef) -> Option<&mut Pulled> {
        let tags = self.pulled.iter_mut().filter(|(name, _)| !name.is_pinned());
        tags.map(|(_, pulled)| pulled).find(|pulled| pulled.digest.as_ref() == Some(digest))
    }

    /// Returns the images that are not `needed` under either of their names, least recently used
    /// first.
    pub fn unused(&self, needed: &BTreeSet<ImageRef>) -> Vec<(ImageRef, Pulled)> {
        let unused = self.pulled.clone().into_iter().filter(|(name, pulled)| {
            pulled.digest.iter().chain([name]).all(|name| !needed.contains(name))
        });
        let mut unused: Vec<_> = unused.collect();
        unused.sort_by_key(|(_, pulled)| pulled.used);
        unused
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_image_is_needed_under_either_name_and_the_stalest_goes_first() {
        let image = |name: &str| format!("example.com/x{name}").parse::<ImageRef>().unwrap();
        let pulled = [(":a", 9), (":b", 1), (":c", 2), (":d", 5)].map(|(tag, used)| {
            let used = Time::default() + Duration::from_secs(used);
            (
                image(tag),
                Pulled { digest: Some(image(&format!("@sha256{tag}"))), used, marked: false },
            )
        });
        let unused =
            Inventory { pulled: pulled.into() }.unused(&[":b", "@sha256:c"].map(image).into());
        assert_eq!(
            Vec::from_iter(unused.into_iter().map(|entry| entry.0)),
            [":d", ":a"].map(image)
        );
    }
}

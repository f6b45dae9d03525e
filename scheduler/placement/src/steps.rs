//! The limit on the length of a pass, which lets the cache show it only a few nodes.

/// How many steps are left. Each step changes one node, and a pass ends before none is left.
pub struct Steps(usize);

pub struct OutOfSteps;

impl Steps {
    pub fn new(limit: usize) -> Self {
        Self(limit)
    }

    pub fn take(&mut self, count: usize) -> Result<(), OutOfSteps> {
        self.0 = self.0.checked_sub(count).filter(|left| *left > 0).ok_or(OutOfSteps)?;
        Ok(())
    }
}

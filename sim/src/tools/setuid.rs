//! `install`, `stat` and `cmp`, as far as they concern setuid programs. No real file gets the bit.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::{Call, unknown};
use crate::console::say;

impl Call {
    pub(super) fn setuid_tool(&self, name: &str, args: &[&str]) -> Result<()> {
        let read = |path: &str| {
            let text = fs::read(path).with_context(|| format!("{name}: {path}"));
            text.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        match (name, args) {
            ("install", ["-d", "-m", "755", _]) => self.need_root(name)?,
            ("install", ["-o", "root", "-m", "4755", source, copy]) => {
                self.need_root(name)?;
                let contents = read(source)?;
                self.change(|host| host.setuid.insert((*copy).into(), contents))?;
            }
            ("stat", ["-L", "-f", "%u %Mp", path]) if self.host.setuid.contains_key(*path) => {
                say!("0 4");
            }
            ("stat", ["-L", "-f", "%u %Mp", path]) => {
                read(path).map(|_| say!("{} 0", self.host.uid))?
            }
            ("cmp", ["-s", source, copy]) => {
                ensure!(self.host.setuid.get(*copy) == Some(&read(source)?), "they differ");
            }
            _ => return unknown(name, args),
        }
        Ok(())
    }
}

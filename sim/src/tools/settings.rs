//! `defaults`, `pmset` and `pfctl`.

use std::fs::File;
use std::io;

use anyhow::{Context, Result, ensure};
use plist::{Dictionary, Value};

use super::{Call, unknown};
use crate::console::{complain, say};
use crate::mac::Host;

impl Call {
    pub(super) fn defaults(&self, args: &[&str]) -> Result<()> {
        match *args {
            ["export", "/Library/Preferences/com.apple.loginwindow", "-"] => {
                let login = self.host.auto_login.then_some(("autoLoginUser", Host::USER));
                Ok(Value::from(Dictionary::from_iter(login)).to_writer_xml(io::stdout())?)
            }
            ["export", domain, "-"] => {
                // A domain with a name and no path is the caller's own, and only root has any.
                let visible = self.as_root || domain.starts_with('/');
                let values = self.host.preferences.get(domain).filter(|_| visible);
                Ok(Value::from(values.cloned().unwrap_or_default()).to_writer_xml(io::stdout())?)
            }
            ["write", domain, key, xml] => {
                self.need_root("defaults")?;
                let value = Value::from_reader_xml(xml.as_bytes()).context("Could not parse")?;
                self.change(|host| {
                    host.preferences.entry(domain.into()).or_default().insert(key.into(), value);
                })
            }
            ["delete", domain, key] => {
                self.need_root("defaults")?;
                let removed = self.change(|host| {
                    let removed = host.preferences.get_mut(domain)?.remove(key);
                    host.preferences.retain(|_, values| !values.is_empty());
                    removed
                });
                removed?.map(drop).with_context(|| format!("Domain ({domain}) not found."))
            }
            _ => unknown("defaults", args),
        }
    }

    pub(super) fn pmset(&self, args: &[&str]) -> Result<()> {
        match args {
            ["-g", "custom"] => {
                say!("AC Power:\n Sleep On Power Button 1\n displaysleep         10");
                say!(" sleep                {}\n disksleep            10", self.host.sleep_minutes);
                Ok(())
            }
            ["-g", "assertions"] => {
                say!("Listed by owning process:");
                if File::open(self.mac.awake())?.try_lock().is_err() {
                    say!("   pid 42(caffeinate): PreventUserIdleSystemSleep named: \"caffeinate\"");
                }
                Ok(())
            }
            ["-c", "sleep", minutes] => {
                self.need_root("pmset")?;
                let minutes = minutes.parse()?;
                self.change(|host| host.sleep_minutes = minutes)
            }
            _ => unknown("pmset", args),
        }
    }

    pub(super) fn pfctl(&self, args: &[&str]) -> Result<()> {
        self.need_root("pfctl: /dev/pf")?;
        match *args {
            ["-s", "info"] if self.host.pf_tokens.is_empty() => say!("Status: Disabled"),
            ["-s", "info"] => say!("Status: Enabled for 0 days 00:00:01"),
            ["-s", "rules"] => say!(
                "scrub-anchor \"com.apple/*\" all fragment reassemble\nanchor \"com.apple/*\" all"
            ),
            ["-a", anchor, "-f", "-"] => {
                let rules = io::read_to_string(io::stdin())?;
                self.change(|host| host.pf_anchors.insert(anchor.into(), rules))?;
            }
            ["-a", anchor, "-F", "rules"] => {
                drop(self.change(|host| host.pf_anchors.remove(anchor))?)
            }
            ["-E"] => {
                let token = fastrand::u64(..);
                self.change(|host| host.pf_tokens.insert(token))?;
                complain!("pf enabled\nToken : {token}");
            }
            ["-X", token] => {
                let token = token.parse()?;
                ensure!(
                    self.change(|host| host.pf_tokens.remove(&token))?,
                    "pfctl: pf: token invalid"
                );
            }
            _ => return unknown("pfctl", args),
        }
        Ok(())
    }
}
